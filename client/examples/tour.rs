//! Writes a log, follows it while it grows, and reads it back.
//!
//! Start a cluster with `ringfs up`, then: `cargo run -p ringfs-client --example tour [URL]`

use std::process::ExitCode;

use ringfs_client::{Client, CreateOptions, DEFAULT_URL, Result};

#[tokio::main]
async fn main() -> ExitCode {
    let url = std::env::args().nth(1).or_else(|| std::env::var("RINGFS_URL").ok());
    let outcome = tour(url.as_deref().unwrap_or(DEFAULT_URL)).await;
    outcome
        .inspect_err(|error| eprintln!("{error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

async fn tour(url: &str) -> Result<()> {
    let client = Client::connect(url).await?;
    let dir = format!("/tour-{}", std::process::id());
    let path = format!("{dir}/events.log");
    client.mkdir(&dir).await?;

    let mut writer = client.create(&path, &CreateOptions::default()).await?;
    writer.write_all(b"first event\n").await?;
    writer.hflush().await?;

    let mut reader = client.open(&path).await?;
    println!("while it is open: {:?}", String::from_utf8_lossy(&reader.read_to_end().await?));

    writer.write_all(b"second event\n").await?;
    writer.close().await?;
    reader.refresh().await?;
    println!("after the close: {:?}", String::from_utf8_lossy(&reader.read_to_end().await?));

    let mut word = [0; 6];
    reader.read_at(12, &mut word).await?;
    println!("at offset 12: {:?}", String::from_utf8_lossy(&word));

    for entry in client.list(&dir).await? {
        println!(
            "{} has {} bytes, and belongs to {}",
            entry.name, entry.attributes.len, entry.owner
        );
    }
    println!("its CRC32C is {:08x}", client.checksum(&path).await?);

    client.delete(&dir, true).await?;
    client.close().await
}
