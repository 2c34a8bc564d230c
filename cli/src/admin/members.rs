//! `admin failover` and `admin member`.

use ringfs_client::MemberReport;
use ringfs_core::Result;
use ringfs_core::config::check_address;

use super::Style;
use crate::files::Shell;
use crate::output::Output;

#[derive(clap::Args)]
pub struct Failover {
    /// The new leader's host:port [default: the NameNode that lags least]
    #[arg(long, value_name = "ADDRESS")]
    to: Option<String>,
    #[command(flatten)]
    style: Style,
}

impl Failover {
    pub async fn run(self, shell: &Shell) -> Result<()> {
        let leader = shell.client.failover(self.to.as_deref()).await?;
        let value = serde_json::json!({ "leader": leader });
        self.style.print(shell, &value, &format!("{leader} leads"))
    }
}

#[derive(clap::Subcommand)]
pub enum Member {
    /// Show the NameNodes
    List(List),
    /// Admit a NameNode that runs with an empty folder, and wait until it votes
    Add {
        /// Its host:port
        address: String,
    },
    /// Remove a NameNode, running or not
    Remove {
        /// Its host:port
        address: String,
    },
}

#[derive(clap::Args)]
pub struct List {
    #[command(flatten)]
    style: Style,
}

impl Member {
    pub async fn run(self, shell: &Shell) -> Result<()> {
        match self {
            Self::List(List { style }) => {
                let members = shell.client.report().await?.namenodes;
                if style.json {
                    return members.iter().try_for_each(|member| shell.out.json(member));
                }
                print(&shell.out, &members)
            }
            Self::Add { address } => {
                check_address("the member", &address)?;
                shell.client.add_member(&address).await?;
                shell.out.line(&format!("{address} is a member"))
            }
            Self::Remove { address } => {
                check_address("the member", &address)?;
                shell.client.remove_member(&address).await?;
                shell.out.line(&format!("{address} is no longer a member"))
            }
        }
    }
}

pub fn print(out: &Output, members: &[MemberReport]) -> Result<()> {
    let row = |member: &MemberReport| {
        let role = match (member.is_leader, member.is_voter) {
            (true, _) => "leader",
            (false, true) => "follower",
            (false, false) => "catching up",
        };
        [member.address.clone(), role.into(), member.lag.map_or("?".into(), |lag| lag.to_string())]
    };
    out.headed_table(["NameNode", "Role", "Lag"], members.iter().map(row))
}
