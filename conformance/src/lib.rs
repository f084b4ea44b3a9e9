//! Property tests that tell whether a tensor runtime computes the right answer.
