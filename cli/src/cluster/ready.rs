//! Asks the NameNodes whether the cluster can serve.

use std::time::{Duration, Instant};

use futures_util::future::select_ok;
use ringfs_client::transport::Connection;
use ringfs_core::{Result, ensure, error};
use ringfs_rpc::name::{ClusterReport, Report};
use ringfs_rpc::{Hello, Role, Service};

const READY_TIMEOUT: Duration = Duration::from_secs(120);
const REPORT_TIMEOUT: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// Blocks that are still missing when no report has found one for this long are not waited for.
const MISSING_PATIENCE: Duration = Duration::from_secs(2);

/// Waits until a leader has heard from the DataNodes with these process ids, or `check` fails.
pub fn wait(
    namenodes: &[String],
    pids: &[u32],
    mut check: impl FnMut() -> Result<()>,
) -> Result<()> {
    let start = Instant::now();
    let (mut fewest_missing, mut progress) = (u64::MAX, start);
    loop {
        check()?;
        match report(namenodes).and_then(|report| missing_blocks(&report, pids)) {
            Ok(0) => return Ok(()),
            Ok(missing) if missing < fewest_missing => {
                (fewest_missing, progress) = (missing, Instant::now());
            }
            Ok(_) if progress.elapsed() > MISSING_PATIENCE => return Ok(()),
            Err(cause) if start.elapsed() > READY_TIMEOUT => {
                return Err(cause.context(format_args!("not ready in {READY_TIMEOUT:?}")));
            }
            _ => {}
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}

fn missing_blocks(report: &ClusterReport, pids: &[u32]) -> Result<u64> {
    for &pid in pids {
        let joined = report.datanodes.iter().any(|node| node.is_live && node.pid == pid);
        ensure!(joined, Unavailable, "the DataNode with pid {pid} has not joined the cluster");
    }
    Ok(report.missing_blocks)
}

/// The first report that any NameNode gives.
pub fn report(namenodes: &[String]) -> Result<ClusterReport> {
    let ask_all = async {
        let answers = select_ok(namenodes.iter().map(|address| Box::pin(ask(address))));
        let answer = tokio::time::timeout(REPORT_TIMEOUT, answers).await;
        Ok(answer.map_err(|_| error!(Unavailable, "no NameNode answers"))??.0)
    };
    // On a thread of its own, because the caller may be inside a runtime.
    super::on_own_thread(|| crate::runtime()?.block_on(ask_all))
}

async fn ask(address: &str) -> Result<ClusterReport> {
    let role = Role::User("ringfs".into());
    let hello = Hello { service: Service::NameNode, cluster: None, role };
    let connection = Connection::connect(address, &hello).await?;
    connection.call(&Report).await
}
