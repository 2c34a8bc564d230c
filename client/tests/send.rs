//! Programs spawn the client's futures, so each must be `Send`. The compiler checks that.

use ringfs_client::{Client, CreateOptions, FileReader, FileWriter, Pages, Result};

const _: fn(Client) = |client| {
    fn is_shareable<T: Send + Sync>() {}
    is_shareable::<(Client, FileReader, FileWriter, Pages)>();
    tokio::spawn(use_everything(client));
};

async fn use_everything(client: Client) -> Result<()> {
    Client::connect("").await?.close().await?;
    client.write("", &[], &CreateOptions::default()).await?;
    client.concat("", &[""]).await?;
    client.list("").await?;
    client.locate("").await?;
    client.checksum("").await?;
    client.append("").await?.hsync().await?;
    let mut reader = client.open("").await?;
    reader.read(&mut []).await?;
    reader.read_at(0, &mut []).await?;
    reader.piece_at(0, 0).await?;
    reader.next_piece().await?;
    reader.read_to_end().await?;
    reader.refresh().await.map(drop)
}
