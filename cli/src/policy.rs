//! `ringfs policy`: which classes of device hold a file.

use ringfs_client::{Amount, Effective, Policy, Progress};
use ringfs_core::{Result, ensure};

use crate::admin::status::{POLL_INTERVAL, Status};
use crate::admin::{Style, count};
use crate::files::{Item, Shell, without_dot};
use crate::text::size;

#[derive(clap::Args)]
pub struct Policies {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    style: Style,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Give files or directories a policy; their blocks then move by themselves
    Set {
        /// One of `ringfs policy list`
        #[arg(value_parser = str::parse::<Policy>)]
        policy: Policy,
        #[command(flatten)]
        paths: Paths,
    },
    /// Let files or directories inherit their policy again
    Unset(Paths),
    /// Show the policy that holds, and where it was set
    Get(Paths),
    /// List the policies
    List,
    /// Show how many blocks lie where their policies want them
    Status {
        /// Wait for the moves; exits with 1 if a block cannot reach its class
        #[arg(long)]
        wait: bool,
        /// Paths or patterns
        #[arg(value_name = "PATH", default_value = "/")]
        paths: Vec<String>,
    },
}

#[derive(clap::Args)]
struct Paths {
    /// Paths or patterns
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<String>,
}

/// What `--json` says of a path.
#[derive(serde::Serialize)]
struct About<T> {
    path: String,
    #[serde(flatten)]
    facts: T,
}

impl Policies {
    pub async fn run(self, shell: &Shell) -> Result<()> {
        let Self { action, style } = self;
        let expand = async |paths| shell.expand(shell.cluster(), paths).await;
        match &action {
            Action::Set { policy, paths: Paths { paths } } => {
                let set =
                    async |it: Item| shell.client.set_policy(without_dot(&it.path), *policy).await;
                shell.for_each(expand(paths).await?, set, Ok).await
            }
            Action::Unset(Paths { paths }) => {
                let unset = async |it: Item| shell.client.unset_policy(without_dot(&it.path)).await;
                shell.for_each(expand(paths).await?, unset, Ok).await
            }
            Action::Get(Paths { paths }) => get(shell, style, expand(paths).await?).await,
            Action::List => list(shell, style),
            Action::Status { wait, paths } => {
                for (index, Item { path, .. }) in expand(paths).await?.into_iter().enumerate() {
                    if index > 0 && !style.json {
                        shell.out.line("")?;
                    }
                    shell.tolerate(status(shell, style, path, *wait).await)?;
                }
                Ok(())
            }
        }
    }
}

async fn get(shell: &Shell, style: Style, items: Vec<Item>) -> Result<()> {
    let ask = async |Item { path, .. }| {
        Ok(About { facts: shell.client.policy(without_dot(&path)).await?, path })
    };
    let print = |about: About<Effective>| {
        let About { path, facts: Effective { policy, source } } = &about;
        let is_own = source.is_empty() || source == without_dot(path);
        let from = if is_own { String::new() } else { format!(" (from {source})") };
        style.print(shell, &about, &format!("{:<13} {path}{from}", name(*policy)))
    };
    shell.for_each(items, ask, print).await
}

pub fn name(policy: Option<Policy>) -> &'static str {
    policy.map_or("none", Policy::name)
}

fn list(shell: &Shell, style: Style) -> Result<()> {
    Policy::ALL.iter().try_for_each(|&policy| {
        let meaning = match policy {
            Policy::Hot => "every replica on hdd",
            Policy::Warm => "one replica on hdd, and the rest on archive",
            Policy::Cold => "every replica on archive",
            Policy::AllSsd => "every replica on nvme or ssd",
            Policy::OneSsd => "one replica on nvme or ssd, and the rest on hdd",
            Policy::LazyPersist => "like hot, but one replica is synced only after it is written",
            Policy::Auto => "blocks rise to nvme or ssd while they are read, and sink again",
        };
        let value = serde_json::json!({ "policy": policy, "meaning": meaning });
        style.print(shell, &value, &format!("{policy:<13} {meaning}"))
    })
}

async fn status(shell: &Shell, style: Style, path: String, wait: bool) -> Result<()> {
    let mut status = Status::new();
    let progress = loop {
        let progress = shell.client.policy_status(without_dot(&path)).await?;
        if !wait || progress.to_move.blocks == 0 {
            break progress;
        }
        status.show(&format!("{path}: {} left to move", describe(progress.to_move)));
        tokio::time::sleep(POLL_INTERVAL).await;
    };
    drop(status);
    let about = About { path, facts: progress };
    if style.json { shell.out.json(&about) } else { print(shell, &about) }?;
    let About { path, facts: Progress { unable, .. } } = about;
    ensure!(
        !wait || unable.blocks == 0,
        Refused,
        "{path}: {} cannot move: the class that the policy wants is full or absent, or no replica \
         can be read; see `ringfs admin report`",
        describe(unable)
    );
    Ok(())
}

fn print(shell: &Shell, About { path, facts }: &About<Progress>) -> Result<()> {
    let amounts = [
        ("In place:", facts.in_place),
        ("To move:", facts.to_move),
        ("Cannot move:", facts.unable),
        ("Being written:", facts.open),
    ];
    let mut rows = vec![["Path:".into(), path.clone()]];
    rows.extend(amounts.map(|(label, amount)| [label.into(), describe(amount)]));
    rows.extend(facts.classes.iter().map(|stock| {
        let (replicas, bytes) = (count(stock.replicas, "replica"), size(stock.bytes, true));
        [format!("On {}:", stock.class), format!("{replicas} ({bytes})")]
    }));
    shell.out.table(&rows)
}

fn describe(amount: Amount) -> String {
    format!("{} ({})", count(amount.blocks, "block"), size(amount.bytes, true))
}
