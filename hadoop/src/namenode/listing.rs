//! A page of a listing, encoded as it is made.

use prost::Message;
use ringfs_rpc::name::Attributes;

use super::responses::{
    BatchedDirectoryListing, DirectoryListing, HdfsFileStatus, LocatedBlocks, RemoteException,
};
use crate::Exception;

/// Writes the entries of a page with no message for each, which would cost allocations.
#[derive(Default)]
pub struct PageEncoder {
    /// Field 1 of either kind of listing. A message's fields may be appended one by one.
    encoded: Vec<u8>,
    count: usize,
    /// Kept for the room in its strings.
    last: HdfsFileStatus,
}

impl PageEncoder {
    pub fn push(
        &mut self,
        name: String,
        attributes: &Attributes,
        (owner, group): (&str, &str),
        locations: Option<LocatedBlocks>,
    ) {
        let last = &mut self.last;
        owner.clone_into(&mut last.owner);
        group.clone_into(&mut last.group);
        let (owner, group) = (std::mem::take(&mut last.owner), std::mem::take(&mut last.group));
        let status = HdfsFileStatus::new(attributes, owner, group);
        *last = HdfsFileStatus { path: name.into_bytes(), locations, ..status };
        prost::encoding::message::encode(1, last, &mut self.encoded);
        self.count += 1;
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn last_name(&self) -> &[u8] {
        &self.last.path
    }

    /// A `GetListingResponse`: prost encodes a vector as a message whose field 1 holds it.
    pub fn into_response(self, remaining_entries: u32) -> Vec<u8> {
        self.finish(&DirectoryListing { partial_listing: Vec::new(), remaining_entries })
    }

    fn finish(mut self, other_fields: &impl Message) -> Vec<u8> {
        self.encoded.extend(other_fields.encode_to_vec());
        self.encoded
    }
}

/// A `GetBatchedListingResponse` whose listings are encoded already.
#[derive(Message)]
pub struct PageBatch {
    #[prost(bytes, repeated, tag = 1)]
    listings: Vec<Vec<u8>>,
    #[prost(bool, required, tag = 2)]
    has_more: bool,
    #[prost(bytes, required, tag = 3)]
    start_after: Vec<u8>,
}

impl PageBatch {
    /// Adds what became of the path at this position of the request.
    pub fn push(&mut self, position: u8, outcome: Result<PageEncoder, Exception>) {
        let mut rest =
            BatchedDirectoryListing { parent_idx: position.into(), ..Default::default() };
        let page = outcome.unwrap_or_else(|Exception { class, message }| {
            rest.exception =
                Some(RemoteException { class_name: class.into(), message: Some(message) });
            PageEncoder::default()
        });
        self.listings.push(page.finish(&rest));
    }

    /// Has the client ask for more, with this cursor.
    pub fn resume_at(&mut self, cursor: Vec<u8>) {
        (self.has_more, self.start_after) = (true, cursor);
    }
}
