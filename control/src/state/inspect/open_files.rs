//! The files that are being written, and their writers.

use ringfs_core::limits::MIB;
use ringfs_core::{Result, path};
use ringfs_rpc::inspect::{ListOpenFiles, OpenFile, OpenFiles};

use crate::state::{Caller, State};

/// A page ends after this many leases, or this many bytes of paths.
const PAGE_LEASES: usize = 256;
const PAGE_BYTES: usize = MIB;

impl State {
    pub fn list_open_files(&self, caller: &Caller, call: &ListOpenFiles) -> Result<OpenFiles> {
        self.check_superuser(caller)?;
        path::check(&call.path)?;
        let (namespace, leases) = (&self.stored.namespace, &self.stored.leases);
        let top = namespace.walk(&call.path).found()?;
        let mut rest = leases.files.iter_from(&call.from).map(|(&slot, _)| slot);
        let slots = rest.by_ref().take(PAGE_LEASES).filter(|&slot| namespace.is_within(slot, top));
        let slots: Vec<u32> = slots.collect();
        let (mut files, mut bytes) = (Vec::new(), 0);
        for (&slot, path) in slots.iter().zip(namespace.paths(&slots)) {
            if bytes >= PAGE_BYTES {
                return Ok(OpenFiles { files, next: Some(slot) });
            }
            bytes += path.len();
            let lease = leases.get(slot).expect("the file is open");
            let chain = lease.block.iter().flat_map(|open| &open.chain);
            files.push(OpenFile {
                path,
                id: namespace.id(slot),
                len: namespace.len(slot),
                writer: lease.holder.map(|session| match &lease.client {
                    Some(client) => client.name.clone(),
                    None => format!("ringfs-{session}"),
                }),
                host: lease.client.as_ref().and_then(|it| it.host).map(|host| host.to_string()),
                silent_ms: lease.holder.map_or(0, |session| self.silent_ms(session)),
                nodes: chain.filter_map(|&node| self.nodes.address(node)).collect(),
            });
        }
        Ok(OpenFiles { files, next: rest.next() })
    }
}
