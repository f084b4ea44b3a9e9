//! Tells you whether a tensor runtime computes the right answer.
