//! `admin open-files`.

use ringfs_client::OpenFile;
use ringfs_core::Result;

use super::Style;
use crate::failure::Context;
use crate::files::Shell;

#[derive(clap::Args)]
pub struct OpenFiles {
    /// A file, or a tree [default: /]
    path: Option<String>,
    /// Take the files from their writers, and close them with every flushed byte
    #[arg(long = "break", requires = "path")]
    breaks: bool,
    #[command(flatten)]
    style: Style,
}

impl OpenFiles {
    pub async fn run(self, shell: &Shell) -> Result<()> {
        let files = shell.client.open_files(self.path.as_deref().unwrap_or("/")).await?;
        if self.breaks {
            let close = async |file: OpenFile| {
                shell.client.recover_lease(&file.path).await.context(&file.path)?;
                Ok((shell.client.stat(&file.path).await?.attributes.len, file.path))
            };
            let print = |(len, path)| {
                let words = format!("{path}: closed with {len} bytes");
                self.style.print(shell, &serde_json::json!({ "path": path, "len": len }), &words)
            };
            return shell.for_each(files, close, print).await;
        }
        if self.style.json {
            return files.iter().try_for_each(|file| shell.out.json(file));
        }
        let header = ["Bytes", "Writer", "Silent", "DataNodes", "Path"];
        shell.out.headed_table(header, files.into_iter().map(row))
    }
}

fn row(file: OpenFile) -> [String; 5] {
    let (writer, silent) = match (file.writer, file.host) {
        (None, _) => ("(recovering)".into(), "-".into()),
        (Some(name), host) => (
            host.map_or(name.clone(), |host| format!("{name}@{host}")),
            format!("{}s", file.silent_ms / 1000),
        ),
    };
    let nodes: Vec<_> = file.nodes.into_iter().map(|node| node.address).collect();
    let nodes = if nodes.is_empty() { "-".into() } else { nodes.join(",") };
    [file.len.to_string(), writer, silent, nodes, file.path]
}
