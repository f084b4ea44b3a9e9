//! A child process that answers messages, and that may die, hang or babble at any moment.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Write};
use std::process::{self, ChildStderr, Command, Stdio};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::protocol::Message;
use super::{Failure, Kind, Limit};

/// The start and the end of what the child has written to standard error since the last request.
type Log = Arc<Mutex<VecDeque<u8>>>;

/// Dropping it kills the process, and on Unix those that it started.
pub(super) struct Child {
    process: process::Child,
    requests: Sender<Vec<u8>>,
    replies: Receiver<io::Result<Message>>,
    log: Log,
    logger: JoinHandle<()>,
}

impl Child {
    /// Starts `command`, which speaks first.
    pub(super) fn spawn(mut command: Command) -> io::Result<Child> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // A group of its own keeps Ctrl-C from reaching the child and passing for a crash.
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        let (requests, inbox) = channel::<Vec<u8>>();
        let (outbox, replies) = channel();
        let (announce, birth) = channel();
        // Pipes have no timeouts, so a thread does the blocking. It also starts the child: on
        // Linux a process that asks to die with its parent dies with the thread that started it.
        thread::Builder::new().spawn(move || -> Option<()> {
            let mut spawned = command.spawn();
            let pipes = spawned.as_mut().ok().and_then(|p| p.stdin.take().zip(p.stdout.take()));
            announce.send(spawned).ok()?;
            let (mut stdin, stdout) = pipes?;
            let mut stdout = BufReader::new(stdout);
            loop {
                outbox.send(Message::read(&mut stdout)).ok()?;
                // If the child has gone, the next read says so.
                let _ = stdin.write_all(&inbox.recv().ok()?);
            }
        })?;
        let mut process = birth.recv().map_err(io::Error::other)??;
        let log = Log::default();
        let (stderr, shared) = (process.stderr.take().expect("it is piped"), log.clone());
        let logger = thread::spawn(move || keep_ends(stderr, &shared));
        Ok(Child { process, requests, replies, log, logger })
    }

    /// Sends a request and waits for its reply.
    pub(super) fn ask(&mut self, request: Vec<u8>, limit: &Limit) -> Result<Message, Failure> {
        self.log.lock().expect("the logger does not panic").clear();
        let _ = self.requests.send(request);
        self.listen(limit)
    }

    /// Waits for the next message. After a failure the child is of no more use.
    pub(super) fn listen(&mut self, limit: &Limit) -> Result<Message, Failure> {
        let message = match limit.receive(&self.replies)? {
            Some(Ok(message)) => return Ok(message),
            Some(Err(error)) if error.kind() == io::ErrorKind::InvalidData => error.to_string(),
            _ => self.describe_death(),
        };
        Err(Failure::new(Kind::Crashed, message))
    }

    fn describe_death(&mut self) -> String {
        // Its output closes a moment before its exit status and last words arrive.
        for _ in 0..250 {
            if self.logger.is_finished() && !matches!(self.process.try_wait(), Ok(None)) {
                break;
            }
            thread::sleep(Duration::from_millis(2));
        }
        let fate = match self.process.try_wait() {
            Ok(Some(status)) => format!("the process ended ({status})"),
            _ => "the process closed its output".into(),
        };
        let mut log = self.log.lock().expect("the logger does not panic");
        format!("{fate}\n{}", String::from_utf8_lossy(log.make_contiguous()).trim()).trim().into()
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        #[cfg(unix)]
        {
            use rustix::process::{Pid, Signal, kill_process_group};
            let _ = kill_process_group(Pid::from_child(&self.process), Signal::KILL);
        }
        let _ = self.process.kill();
        let _ = self.process.wait();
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
