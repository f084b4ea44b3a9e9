//! Child processes that never outlive ours.

use std::io;
use std::process::{Child, Command};

/// A process that is killed when this is dropped. On Unix so are those that it started, and so
/// are they all when our own process ends in any way.
pub(in crate::backend) struct ProcessGroup {
    pub(in crate::backend) process: Child,
    /// A shell that waits for the end of a pipe from us, and then kills every member. A group of
    /// its own also keeps Ctrl-C from reaching a child and passing for a crash.
    #[cfg(unix)]
    leader: Child,
}

impl ProcessGroup {
    #[cfg(unix)]
    pub(in crate::backend) fn spawn(command: &mut Command) -> io::Result<ProcessGroup> {
        use std::os::unix::process::CommandExt;
        use std::process::Stdio;
        let mut leader = Command::new("/bin/sh")
            .args(["-c", "trap '' HUP INT TERM; read line; kill -s KILL 0"])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        let process = command.process_group(leader.id().cast_signed()).spawn();
        // Waiting closes the pipe, which ends the leader.
        Ok(ProcessGroup { process: process.inspect_err(|_| drop(leader.wait()))?, leader })
    }

    #[cfg(not(unix))]
    pub(in crate::backend) fn spawn(command: &mut Command) -> io::Result<ProcessGroup> {
        Ok(ProcessGroup { process: command.spawn()? })
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
        #[cfg(unix)]
        {
            use rustix::process::{Pid, Signal, kill_process_group};
            let _ = kill_process_group(Pid::from_child(&self.leader), Signal::KILL);
            let _ = self.leader.wait();
        }
    }
}
