//! Compares what every query answers with the model.

use fastrand::Rng;
use ringfs_core::ErrorKind::{NotADirectory, NotFound, NotLeader};
use ringfs_core::{Result, path};
use ringfs_rpc::name::*;

use super::cluster::admin;
use super::model::{Entry, Model, Outcome};
use crate::state::{Now, State};

pub fn compare(state: &State, model: &Model, rng: &mut Rng) {
    for (path, entry) in &model.entries {
        let names = model.children(path);
        let attributes = Attributes {
            id: entry.id.unwrap(),
            is_dir: entry.is_dir,
            policy: None,
            is_open: entry.writer.is_some(),
            len: entry.len(),
            children: names.len() as u64,
            replication: entry.replication,
            block_size: entry.block_size,
            mode: entry.mode,
            modified_ms: entry.modified_ms,
            accessed_ms: entry.accessed_ms,
        };
        let status = Status { attributes, owner: entry.owner.clone(), group: entry.group.clone() };
        assert_eq!(state.stat(&admin(), path).unwrap(), status, "{path}");
        assert_eq!(state.summarize(&admin(), path).unwrap(), model.summary(path), "{path}");
        compare_hadoop(state, path, entry, &status, &names);
        if entry.is_dir {
            assert_eq!(list(state, path, rng.u32(1..4)), names);
            continue;
        }
        let offset = rng.u64(..=entry.len());
        let call = Locate { file: Target::Id(attributes.id), offset, limit: u32::MAX };
        let located = state.locate(&admin(), &call, Default::default()).unwrap();
        let is_open = |id| located.open_block.as_ref().is_some_and(|open| open.id == id);
        let mut end = 0;
        let expected = entry.blocks.iter().filter_map(|&(id, len)| {
            end += len;
            (end > offset || is_open(id)).then_some((id, end - len, len))
        });
        let found = located.blocks.iter().chain(&located.open_block);
        assert!(found.map(|it| (it.id, it.offset, it.len)).eq(expected), "{path}: {located:?}");
    }
}

fn list(state: &State, path: &str, limit: u32) -> Vec<String> {
    let mut names: Vec<String> = Vec::new();
    loop {
        let after = names.last().cloned().unwrap_or_default();
        let page = state.list(&admin(), &List { path: path.into(), after, limit }).unwrap();
        assert!(!page.more || page.entries.len() == limit as usize);
        for ListEntry { name, attributes, owner, group } in page.entries {
            let [owner, group] = [owner, group].map(|at| page.principals[usize::from(at)].clone());
            let status = Status { attributes, owner, group };
            assert_eq!(state.stat(&admin(), &path::join(path, &name)).unwrap(), status);
            names.push(name);
        }
        if !page.more {
            return names;
        }
    }
}

/// Asks by the path of the inode's id, so that both must lead to it.
fn compare_hadoop(state: &State, path: &str, entry: &Entry, status: &Status, names: &[&str]) {
    let (admin, by_id) = (admin(), format!("/.reserved/.inodes/{}", status.attributes.id));
    let view = state.hadoop(&admin, None, Now::default());
    let found = match view.file_info(&by_id, true) {
        // A follower that knows no live holder leaves the call to the leader.
        Err(refusal) if refusal.kind == NotLeader && state.leader.is_none() => return,
        found => found.unwrap().unwrap(),
    };
    assert_eq!(
        (found.attributes, found.owner, found.group),
        (status.attributes, &*status.owner, &*status.group)
    );
    let blocks = found.blocks.iter().flat_map(|blocks| &blocks.blocks);
    let expected = entry.blocks.iter().copied();
    assert!(blocks.map(|it| (it.located.id, it.located.len)).eq(expected), "{path}: {found:?}");
    let listed = view.listing(&by_id, "", false).unwrap().unwrap().entries;
    let names = if entry.is_dir { names } else { &[""] };
    assert!(listed.iter().map(|entry| &entry.name).eq(names), "{path}: {listed:?}");
    if !entry.is_dir {
        let open = view.open_files(ringfs_core::InodeId(0), path).unwrap().0;
        assert!(open.iter().map(|file| &file.path).eq(entry.writer.map(|_| path)), "{open:?}");
    }
}

/// What the model's caller may learn about a path, in the model's protocol.
pub fn compare_rights(state: &State, model: &Model, path: &str) {
    fn kind<T>(outcome: Result<T>) -> Outcome {
        outcome.map(drop).map_err(|error| error.kind)
    }
    let (caller, context) = (&model.caller, format!("{:?} at {path}", model.caller));
    let (is_dir, is_file) = (model.get(path).map(|it| it.is_dir), model.file(path).map(drop));
    let (may_list, may_read) = (model.may(path, 5), is_file.and(model.may(path, 4)));
    if model.is_hadoop {
        let view = state.hadoop(caller, None, Now::default());
        for bits in 0..8 {
            let expected = is_dir.and(model.may(path, bits.into()));
            assert_eq!(kind(view.check_access(path, bits)), expected, "{context}");
        }
        let listed = view.listing(path, "", true).map_err(|error| error.kind);
        let expected = is_dir.and_then(|is_dir| if is_dir { may_list } else { Ok(()) });
        assert_eq!(listed.and_then(|page| page.map(drop).ok_or(NotFound)), expected, "{context}");
        assert_eq!(kind(view.content_summary(path)), model.may_count(path), "{context}");
        assert_eq!(kind(view.is_file_closed(path)), is_file, "{context}");
        assert_eq!(view.block_locations(path, 0, 1).is_ok(), may_read.is_ok(), "{context}");
        return;
    }
    assert_eq!(kind(state.stat(caller, path)), is_dir.map(drop), "{context}");
    let list = List { path: path.into(), after: String::new(), limit: 1 };
    let expected = is_dir.and_then(|is_dir| if is_dir { may_list } else { Err(NotADirectory) });
    assert_eq!(kind(state.list(caller, &list)), expected, "{context}");
    assert_eq!(kind(state.summarize(caller, path)), model.may_count(path), "{context}");
    let by_id = model.entries.get(path).and_then(|entry| entry.id).map(Target::Id);
    for file in by_id.into_iter().chain([Target::Path(path.into())]) {
        let locate = Locate { file, offset: 0, limit: 1 };
        assert_eq!(kind(state.locate(caller, &locate, Now::default())), may_read, "{context}");
    }
}
