//! The child's end of the protocol, for a runtime that is written in Rust.

use std::error::Error;
use std::io::{self, Write};
use std::iter::successors;

use itertools::Itertools;
use serde_json::json;
use tensorproof_ir::Tensor;

use super::protocol::{self, Message};
use crate::backend::{Failure, Kind, Outputs, Symptom};
use crate::threads::catch_panic;

/// Runs the bytes of an ONNX model on inputs in the graph's order, and gives its outputs in the
/// graph's order. An error says that the runtime does not take the model.
pub type RunModel = fn(&[u8], &[Tensor]) -> Result<Vec<Tensor>, Box<dyn Error>>;

/// Makes this process an `exec:` backend called `name`, until its standard input ends.
pub fn serve(name: &str, run: RunModel) -> io::Result<()> {
    let (mut requests, mut replies) = (io::stdin().lock(), take_stdout()?);
    writeln!(replies, "{}", json!({ "name": name }))?;
    loop {
        replies.flush()?;
        match Message::read(&mut requests) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(()),
            request => replies.write_all(&protocol::reply(answer(&request?, run)))?,
        }
    }
}

fn answer(request: &Message, run: RunModel) -> Result<Outputs, Failure> {
    let (model, runs) = request.contents()?;
    let outputs = catch_panic(|| runs.iter().map(|inputs| run(model, inputs)).try_collect());
    outputs.map_err(|panic| Failure::observed(Symptom::Panic, panic))?.map_err(
        |error: Box<dyn Error>| {
            let mut causes = successors(Some(&*error), |&error| error.source());
            Failure::new(Kind::Refused, causes.join(": "))
        },
    )
}

/// Standard output for the protocol alone: what the runtime prints then goes to standard error.
#[cfg(unix)]
fn take_stdout() -> io::Result<impl Write> {
    let ours = rustix::io::fcntl_dupfd_cloexec(io::stdout(), 0)?;
    rustix::stdio::dup2_stdout(io::stderr())?;
    Ok(std::fs::File::from(ours))
}

#[cfg(not(unix))]
fn take_stdout() -> io::Result<impl Write> {
    Ok(io::stdout())
}
