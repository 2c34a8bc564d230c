//! One node's process, and its log.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, ChildStderr, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::thread::{self, JoinHandle};

use ringfs_core::{Error, Result, error};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, getpid, getppid, kill_process, waitid};

use super::{Node, Options};
use crate::failure::{Context, ERROR_PREFIX};
use crate::node::LOG_VARIABLE;

const KEPT_LINES: usize = 200;

/// Killed and reaped when dropped.
pub struct Process {
    node: Node,
    child: Child,
    log: Arc<Mutex<Log>>,
    keeper: Option<JoinHandle<()>>,
    is_frozen: bool,
}

#[derive(Default)]
struct Log {
    lines: VecDeque<String>,
    echo: bool,
    file: Option<File>,
}

impl Process {
    pub fn spawn(options: &Options, node: Node, config: &Path) -> Result<Self> {
        let binary = &options.binary;
        let mut command = command(binary, node, config);
        let namespace = options.network.as_ref().map(|it| it.namespace(node)).transpose()?;
        let file = options.log_dir.as_ref().map(|dir| {
            let path = dir.join(format!("{node}.log"));
            File::options().create(true).append(true).open(&path).context(path.display())
        });
        let log = Arc::new(Mutex::new(Log { file: file.transpose()?, ..Log::default() }));
        let (sender, receiver) = mpsc::sync_channel(1);
        // The kernel sends the death signal when the spawning thread ends, so each node has a
        // thread that lasts as long as it does.
        let keeper = thread::Builder::new().name(node.to_string()).spawn({
            let log = log.clone();
            move || {
                let entered = namespace.map_or(Ok(()), |namespace| namespace.enter());
                let mut child = entered.and_then(|()| command.spawn());
                let stderr = child.as_mut().ok().and_then(|child| child.stderr.take());
                if let (Ok(()), Some(stderr)) = (sender.send(child), stderr) {
                    collect(node, stderr, &log);
                }
            }
        })?;
        let child = receiver.recv().expect("the keeper sends the outcome");
        let child = child.context(format_args!("cannot run {}", binary.display()))?;
        Ok(Self { node, child, log, keeper: Some(keeper), is_frozen: false })
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }

    pub fn signal(&mut self, signal: Signal) {
        // The pid of a reaped child may be another process's by now.
        if self.exit_status().is_none() {
            let _ = kill_process(Pid::from_child(&self.child), signal);
        }
    }

    /// Returns when every thread has stopped, or the process has exited.
    pub fn freeze(&mut self) {
        if self.exit_status().is_none() {
            self.signal(Signal::STOP);
            let until = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
            let _ = waitid(WaitId::Pid(Pid::from_child(&self.child)), until);
            self.is_frozen = true;
        }
    }

    pub fn thaw(&mut self) {
        if std::mem::take(&mut self.is_frozen) {
            self.signal(Signal::CONT);
        }
    }

    pub fn is_frozen(&self) -> bool {
        self.is_frozen
    }

    /// Fails with the node's last words if it has exited.
    pub fn check(&mut self) -> Result<()> {
        let Some(status) = self.exit_status() else { return Ok(()) };
        self.drain_log();
        Err(last_words(self.node, status, &self.log()))
    }

    pub fn log(&self) -> String {
        lock(&self.log).lines.make_contiguous().join("\n")
    }

    /// Copies the log to standard error, from its start. Until then it is held back, so that a
    /// failure to start gives one message.
    pub fn echo(&self) {
        let mut log = lock(&self.log);
        if !std::mem::replace(&mut log.echo, true) {
            log.lines.iter().for_each(|line| echo(self.node, line));
        }
    }

    fn drain_log(&mut self) {
        if let Some(keeper) = self.keeper.take() {
            let _ = keeper.join();
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        let _ = self.child.wait();
        self.drain_log();
    }
}

/// Lets a NameNode create a cluster.
pub fn init(binary: &Path, node: Node, config: &Path) -> Result<()> {
    let mut command = command(binary, node, config);
    command.arg("--init");
    let output = command.output().context(format_args!("cannot run {}", binary.display()))?;
    match output.status {
        status if status.success() => Ok(()),
        status => Err(last_words(node, status, &String::from_utf8_lossy(&output.stderr))),
    }
}

fn last_words(node: Node, status: ExitStatus, log: &str) -> Error {
    match log.lines().rev().find_map(|line| line.strip_prefix(ERROR_PREFIX)) {
        Some(cause) => error!(Unavailable, "{node}: {cause}"),
        None => error!(Unavailable, "{}", format!("{node} exited with {status}\n{log}").trim()),
    }
}

fn command(binary: &Path, node: Node, config: &Path) -> Command {
    let mut command = Command::new(binary);
    command.args([node.command(), "--config"]).arg(config);
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
    if std::env::var_os(LOG_VARIABLE).is_none() {
        command.env(LOG_VARIABLE, "error,ringfs=warn");
    }
    // Ctrl-C reaches only the launcher, which stops the nodes in order.
    command.process_group(0);
    let launcher = getpid();
    let die_with_launcher = move || {
        rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
        if getppid() == Some(launcher) { Ok(()) } else { Err(io::ErrorKind::Interrupted.into()) }
    };
    // SAFETY: the closure makes two plain system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(die_with_launcher) };
    command
}

fn collect(node: Node, stderr: ChildStderr, log: &Mutex<Log>) {
    for line in BufReader::new(stderr).split(b'\n').map_while(Result::ok) {
        let line = String::from_utf8_lossy(&line).into_owned();
        let mut log = lock(log);
        if log.echo {
            echo(node, &line);
        }
        if let Some(file) = &mut log.file {
            let _ = file.write_all(format!("{line}\n").as_bytes());
        }
        if log.lines.len() == KEPT_LINES {
            log.lines.pop_front();
        }
        log.lines.push_back(line);
    }
}

fn echo(node: Node, line: &str) {
    let _ = writeln!(io::stderr(), "{node}: {line}");
}

fn lock(log: &Mutex<Log>) -> MutexGuard<'_, Log> {
    log.lock().unwrap_or_else(PoisonError::into_inner)
}
