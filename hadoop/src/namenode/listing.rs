//! A page of a listing, encoded as it is made.

use prost::Message;
use ringfs_rpc::name::Attributes;

use super::responses::{DirectoryListing, HdfsFileStatus, LocatedBlocks};

/// Writes a `GetListingResponse` with no message for each entry, which would cost allocations.
#[derive(Default)]
pub struct PageEncoder {
    /// A `DirectoryListing`. Its fields may be appended one by one.
    encoded: Vec<u8>,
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
    }

    /// prost encodes a vector as a message whose field 1 holds it, and so is the response.
    pub fn finish(mut self, remaining_entries: u32) -> Vec<u8> {
        let rest = DirectoryListing { partial_listing: Vec::new(), remaining_entries };
        self.encoded.extend(rest.encode_to_vec());
        self.encoded
    }
}
