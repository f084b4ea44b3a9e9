//! A child process that answers messages, and that may die, hang or babble at any moment.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Write};
use std::process::{ChildStderr, Command, Stdio};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::ProcessGroup;
use super::protocol::Message;
use crate::backend::{Failure, Limit, Symptom};

/// The start and the end of what the child has written to standard error since the last request.
type Log = Arc<Mutex<VecDeque<u8>>>;

/// Dropping it kills the process.
pub(super) struct Child {
    group: ProcessGroup,
    requests: Sender<Vec<u8>>,
    replies: Receiver<io::Result<Message>>,
    log: Log,
    logger: JoinHandle<()>,
}

impl Child {
    /// Starts `command`, which speaks first.
    pub(super) fn spawn(mut command: Command) -> io::Result<Child> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut group = ProcessGroup::spawn(&mut command)?;
        let process = &mut group.process;
        let mut stdin = process.stdin.take().expect("it is piped");
        let mut stdout = BufReader::new(process.stdout.take().expect("it is piped"));
        let stderr = process.stderr.take().expect("it is piped");
        let (requests, inbox) = channel::<Vec<u8>>();
        let (outbox, replies) = channel();
        // Pipes have no timeouts, so a thread does the blocking.
        thread::spawn(move || -> Option<()> {
            loop {
                outbox.send(Message::read(&mut stdout)).ok()?;
                // If the child has gone, the next read says so.
                let _ = stdin.write_all(&inbox.recv().ok()?);
            }
        });
        let log = Log::default();
        let shared = log.clone();
        let logger = thread::spawn(move || keep_ends(stderr, &shared));
        Ok(Child { group, requests, replies, log, logger })
    }

    /// Sends a request and waits for its reply.
    pub(super) fn ask(&mut self, request: Vec<u8>, limit: &Limit) -> Result<Message, Failure> {
        self.log.lock().expect("the logger does not panic").clear();
        let _ = self.requests.send(request);
        self.listen(limit)
    }

    /// Waits for the next message. After a failure the child is of no more use.
    pub(super) fn listen(&mut self, limit: &Limit) -> Result<Message, Failure> {
        match limit.receive(&self.replies)? {
            Some(Ok(message)) => Ok(message),
            Some(Err(error)) if error.kind() == io::ErrorKind::InvalidData => {
                Err(Failure::observed(Symptom::Protocol, error.to_string()))
            }
            _ => Err(Failure::observed(Symptom::Death, self.describe_death())),
        }
    }

    fn describe_death(&mut self) -> String {
        // Its output closes a moment before its exit status and last words arrive.
        for _ in 0..250 {
            if self.logger.is_finished() && !matches!(self.group.process.try_wait(), Ok(None)) {
                break;
            }
            thread::sleep(Duration::from_millis(2));
        }
        let fate = match self.group.process.try_wait() {
            Ok(Some(status)) => format!("the process ended ({status})"),
            _ => "the process closed its output".into(),
        };
        let mut log = self.log.lock().expect("the logger does not panic");
        format!("{fate}\n{}", String::from_utf8_lossy(log.make_contiguous()).trim()).trim().into()
    }
}

fn keep_ends(stderr: ChildStderr, log: &Log) {
    // Rust says why it panicked before its backtrace, and Python after.
    const START: usize = 600;
    const KEPT: usize = 1500;
    let mut stderr = BufReader::new(stderr);
    while let Ok(bytes @ [_, ..]) = stderr.fill_buf() {
        let mut log = log.lock().expect("readers do not panic");
        log.extend(bytes);
        if let Some(excess) = log.len().checked_sub(KEPT) {
            log.drain(START..START + excess);
        }
        let read = bytes.len();
        stderr.consume(read);
    }
}
