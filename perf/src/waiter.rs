//! The main thread's waits, which Ctrl-C turns into an error so that the cleanup runs.

use std::cell::RefCell;
use std::process::Stdio;
use std::time::Duration;

use ringfs_core::{Result, ensure, error};
use tokio::process::Command;
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{Signal, SignalKind, signal};

pub struct Waiter {
    runtime: Runtime,
    signals: RefCell<[Signal; 2]>,
}

impl Waiter {
    pub fn new() -> Result<Self> {
        let runtime = runtime()?;
        let signals = {
            let _context = runtime.enter();
            [signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]
        };
        Ok(Self { runtime, signals: signals.into() })
    }

    /// Runs `work` until it ends, or a signal comes. Each signal ends one wait.
    pub fn wait<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let [interrupt, terminate] = &mut *self.signals.borrow_mut();
        self.runtime.block_on(async {
            tokio::select! {
                biased;
                _ = interrupt.recv() => Err(error!(Unavailable, "interrupted")),
                _ = terminate.recv() => Err(error!(Unavailable, "terminated")),
                outcome = work => outcome,
            }
        })
    }

    pub fn pause(&self, time: Duration) -> Result<()> {
        self.wait(async {
            tokio::time::sleep(time).await;
            Ok(())
        })
    }

    /// The standard output of a program that must succeed.
    pub fn output(&self, command: &mut Command) -> Result<String> {
        let program = command.as_std().get_program().display().to_string();
        let output = self.wait(async {
            let output = command.stdin(Stdio::null()).kill_on_drop(true).output().await;
            output.map_err(|cause| ringfs_core::Error::from(cause).context(&program))
        })?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(
            output.status.success(),
            Io,
            "{program} ended with {}: {}",
            output.status,
            complaint.trim()
        );
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}

pub fn runtime() -> Result<Runtime> {
    Ok(Builder::new_current_thread().enable_all().build()?)
}
