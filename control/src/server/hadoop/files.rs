//! Queries about files, directories and blocks.

use ringfs_core::InodeId;
use ringfs_core::tiers::Class;
use ringfs_hadoop::common::DatanodeInfo;
use ringfs_hadoop::namenode::requests::*;
use ringfs_hadoop::namenode::responses::*;
use ringfs_hadoop::namenode::{PageBatch, PageEncoder, policies};
use ringfs_hadoop::transfer::claim_token;
use ringfs_hadoop::{Exception, exception};
use ringfs_rpc::name::ReportCorrupt;

use super::Outcome;
use super::changes::{known_nodes, non_negative, target};
use super::queries::{Asking, READ};
use crate::state::hadoop::{Block, Blocks, Entry};

/// HDFS's limits on one batched listing: its paths, and the entries after which it stops.
const MAX_BATCH_PATHS: usize = 100;
const BATCH_ENTRIES: usize = 1000;

impl Asking<'_> {
    pub fn status(&self, path: &str, locate: bool) -> Outcome<StatusResponse> {
        let view = self.view();
        Ok(StatusResponse { fs: view.file_info(path, locate)?.map(|entry| self.entry(entry)) })
    }

    pub fn summary(&self, path: &str) -> Outcome<ContentSummary> {
        Ok(ContentSummary::new(path, self.view().content_summary(path)?))
    }

    pub fn policy(&self, path: &str) -> Outcome<GetStoragePolicyResponse> {
        let view = self.view();
        view.check_access(path, READ)?;
        let policy = view.file_info(path, false)?.and_then(|entry| entry.attributes.policy);
        let storage_policy = policies::describe(policy.unwrap_or(policies::DEFAULT));
        Ok(GetStoragePolicyResponse { storage_policy })
    }

    pub fn block_locations(
        &self,
        call: &GetBlockLocationsRequest,
    ) -> Outcome<GetBlockLocationsResponse> {
        let range = non_negative(call.offset).zip(non_negative(call.length));
        let (offset, len) = range.ok_or_else(|| illegal("the offset or the length is negative"))?;
        let blocks = self.view().block_locations(&call.src, offset, len)?;
        Ok(GetBlockLocationsResponse { locations: Some(self.blocks(&blocks)) })
    }

    /// A `GetListingResponse`, which is empty if the path does not exist.
    pub fn listing(&self, call: &GetListingRequest) -> Outcome<Vec<u8>> {
        let page = self.page(&call.src, &call.start_after, call.need_location)?;
        Ok(page.map_or_else(Vec::new, |(page, remaining)| page.into_response(remaining)))
    }

    /// The cursor is one byte for the position of a path, and then the last name that it gave.
    pub fn listings(&self, call: &GetBatchedListingRequest) -> Outcome<PageBatch> {
        if call.paths.len() > MAX_BATCH_PATHS {
            let count = call.paths.len();
            return Err(illegal(format!("Too many source paths ({count} > {MAX_BATCH_PATHS})")));
        }
        let (&first, mut after) = call.start_after.split_first().unwrap_or((&0, &[]));
        let (mut batch, mut entries) = (PageBatch::default(), 0);
        for (at, path) in (0u8..).zip(&call.paths).skip(first.into()) {
            if entries >= BATCH_ENTRIES {
                batch.resume_at(vec![at]);
                break;
            }
            let missing =
                || Exception::new(exception::FILE_NOT_FOUND, format!("{path} does not exist"));
            let page = self.page(path, std::mem::take(&mut after), call.need_location);
            match page.and_then(|page| page.ok_or_else(missing)) {
                Ok((page, 0)) => {
                    entries += page.count();
                    batch.push(at, Ok(page));
                }
                Ok((page, _)) => {
                    batch.resume_at([&[at], page.last_name()].concat());
                    batch.push(at, Ok(page));
                    break;
                }
                Err(early) if early.is_temporary() => return Err(early),
                Err(refusal) => batch.push(at, Err(refusal)),
            }
        }
        Ok(batch)
    }

    pub fn open_files(&self, call: &ListOpenFilesRequest) -> Outcome<ListOpenFilesResponse> {
        let prefix = call.path.as_deref().unwrap_or("/");
        let (view, after) = (self.view(), InodeId(call.id.max(0) as u64));
        let (files, has_more) = if call.types.is_empty() || call.types.contains(&OPEN_FILES_ALL) {
            view.open_files(after, prefix)?
        } else {
            view.blocking_files(after, prefix)?
        };
        let entries = files.into_iter().map(|file| OpenFilesBatchResponse {
            id: file.id.0 as i64,
            path: file.path,
            client_name: file.client,
            client_machine: file.machine,
        });
        Ok(ListOpenFilesResponse {
            entries: entries.collect(),
            has_more,
            types: call.types.clone(),
        })
    }

    /// The cookie is the id of the last file that was given.
    pub fn corrupt_files(&self, call: &CorruptFilesRequest) -> Outcome<CorruptFilesResponse> {
        let after = InodeId(call.cookie().parse().unwrap_or(0));
        let page = self.view().damaged_files(after, &call.path)?;
        let cookie = page.last().map_or(after, |(id, _)| *id).to_string();
        let files = page.into_iter().map(|(_, path)| path).collect();
        Ok(CorruptFilesResponse { corrupt: CorruptFileBlocks { files, cookie } })
    }

    pub fn report_bad_blocks(&mut self, call: &ReportBadBlocksRequest) -> Outcome {
        for bad in &call.blocks {
            let (block, stamp) = (bad.b.id()?, bad.b.stamp()?);
            for node in known_nodes(&bad.locs) {
                self.state.report_corrupt(&ReportCorrupt { block, stamp, node });
            }
        }
        self.out.empty();
        Ok(())
    }

    /// Java takes the first node that it does not know for the new one, so the survivors go back
    /// exactly as they came.
    pub fn additional_nodes(
        &mut self,
        call: &GetAdditionalDatanodeRequest,
    ) -> Outcome<BlockResponse> {
        let added = self.state.additional_nodes(
            self.caller,
            &call.client_name,
            &target(call.src.clone(), call.file_id),
            &known_nodes(&call.existings),
            &known_nodes(&call.excludes),
            call.num_additional_nodes,
            self.now,
        )?;
        let nodes = call.existings.iter().cloned().chain(added.iter().map(DatanodeInfo::from));
        let (id, nodes) = (call.blk.id()?, nodes.collect::<Vec<_>>());
        let class =
            |it: &DatanodeInfo| it.id.node().map_or(Class::Hdd, |it| self.state.class_on(id, it));
        let classes: Vec<_> = nodes.iter().map(class).collect();
        Ok(BlockResponse { block: LocatedBlock::on(call.blk.clone(), 0, nodes, &classes) })
    }

    /// A page, and how many entries remain after it.
    fn page(&self, path: &str, after: &[u8], locate: bool) -> Outcome<Option<(PageEncoder, u32)>> {
        let (view, mut page) = (self.view(), PageEncoder::default());
        let push = |Entry { name, attributes, owner, group, blocks }| {
            page.push(name, &attributes, (owner, group), blocks.map(|it| self.blocks(&it)));
        };
        let remaining = view.visit_page(path, &String::from_utf8_lossy(after), locate, push)?;
        Ok(remaining.map(|remaining| (page, remaining)))
    }

    fn entry(&self, entry: Entry) -> HdfsFileStatus {
        HdfsFileStatus {
            locations: entry.blocks.map(|blocks| self.blocks(&blocks)),
            ..HdfsFileStatus::new(&entry.attributes, entry.owner.into(), entry.group.into())
        }
    }

    fn blocks(&self, blocks: &Blocks) -> LocatedBlocks {
        LocatedBlocks {
            file_length: blocks.len,
            blocks: blocks.blocks.iter().map(|block| self.block(blocks.file, block)).collect(),
            under_construction: blocks.is_open,
            last_block: blocks.last.as_ref().map(|block| self.block(blocks.file, block)),
            is_last_block_complete: blocks.is_last_complete,
        }
    }

    fn block(&self, file: InodeId, block: &Block) -> LocatedBlock {
        let mut located = LocatedBlock::new(self.pool, &block.located);
        located.corrupt = block.is_corrupt;
        located.block_token = claim_token(self.caller.user(), file, block.located.offset);
        for (info, node) in located.locs.iter_mut().zip(&block.located.nodes) {
            info.set_rack(self.state.rack(node.id));
        }
        located
    }
}

fn illegal(message: impl Into<String>) -> Exception {
    Exception::new(exception::ILLEGAL_ARGUMENT, message)
}
