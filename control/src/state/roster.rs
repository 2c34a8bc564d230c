//! What the operator wants of the DataNodes: their duties, and which of them may register.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use foldhash::HashSet;
use ringfs_core::crc::crc32c;
use ringfs_core::{NodeId, Result, ensure, error};
use ringfs_rpc::roster::{Duty, EditAllowList, ListEdit, Roster, RosterEntry, SetDuty};

use super::apply::Stop;
use super::blocks::Health;
use super::command::Plan;
use super::nodes::{MAX_NODES, Node, Standing};
use super::{Caller, Now, State};

/// A command that was prepared before a change of duty has been applied after this long.
const IN_FLIGHT_MS: u64 = 1000;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Entry {
    Id(NodeId),
    Host(IpAddr),
    Port(IpAddr, u16),
}

impl Entry {
    fn parse(text: &str) -> Option<Self> {
        let id = u64::from_str_radix(text, 16).ok().filter(|_| text.len() == 16);
        let host = text.parse().map(|ip: IpAddr| Self::Host(ip.to_canonical()));
        let port = text.parse().map(|it: SocketAddr| Self::Port(it.ip().to_canonical(), it.port()));
        id.map(|id| Self::Id(NodeId(id))).or(host.ok()).or(port.ok())
    }
}

/// Tells whether the list admits a node, from its id and the address that it advertises.
fn gate(list: &[String]) -> impl Fn(NodeId, &str) -> bool + use<> {
    let entries: HashSet<Entry> = list.iter().filter_map(|text| Entry::parse(text)).collect();
    move |id, address| {
        let port = Entry::parse(address);
        let host = if let Some(Entry::Port(ip, _)) = port { Some(Entry::Host(ip)) } else { None };
        let names = [Some(Entry::Id(id)), host, host.and(port)];
        entries.is_empty() || names.iter().flatten().any(|name| entries.contains(name))
    }
}

pub fn check_allow_list(entries: &[String]) -> Result<()> {
    ensure!(entries.len() <= MAX_NODES, InvalidArgument, "the list is past {MAX_NODES} entries");
    entries.iter().try_for_each(|text| {
        ensure!(
            Entry::parse(text).is_some(),
            InvalidArgument,
            "{text:.64?} is not a node id of 16 hex digits, an IP address or ip:port"
        );
        Ok(())
    })
}

/// What `call` makes of `list`.
fn edited(list: &[String], call: &EditAllowList) -> Result<Vec<String>> {
    let (mut list, entries) = (BTreeSet::from_iter(list), BTreeSet::from_iter(&call.entries));
    match call.edit {
        ListEdit::Set => list = entries,
        ListEdit::Add => list.extend(entries),
        ListEdit::Remove => {
            for entry in entries {
                ensure!(list.remove(entry), NotFound, "{entry} is not on the allow-list");
            }
            ensure!(
                !list.is_empty(),
                InvalidArgument,
                "an empty list allows every DataNode; if you want that, use `allow clear`"
            );
        }
    }
    let list = Vec::from_iter(list.into_iter().cloned());
    check_allow_list(&list).map(|()| list)
}

impl State {
    /// On the leader. Other members know the duties, but not what is left to do.
    pub fn roster(&self, now: Now) -> Roster {
        let (repairs_queued, repairs_running) = self.repairs.counts();
        Roster {
            nodes: (0..self.nodes.all.len() as u16).map(|it| self.roster_entry(it, now)).collect(),
            allow_list: self.stored.allow_list.clone(),
            repairs_queued,
            repairs_running,
        }
    }

    pub fn duty(&self, node: NodeId) -> Duty {
        self.nodes.position(node).map_or(Duty::Serve, |it| self.nodes[it].duty(self.now.wall_ms))
    }

    pub fn can_stop(&self, node: NodeId, now: Now) -> bool {
        self.nodes.position(node).is_some_and(|node| self.roster_entry(node, now).can_stop)
    }

    fn roster_entry(&self, position: u16, now: Now) -> RosterEntry {
        let node = &self.nodes[position];
        let duty = node.duty(now.wall_ms);
        let (mut closed_blocks_left, mut open_blocks_left) = (0, 0);
        let mut can_stop = duty == Duty::Retire;
        if matches!(duty, Duty::Drain | Duty::Maintenance { .. }) {
            // The hints do not tell what a dead node or a failed device holds, so any block that
            // lacks replicas may have its last good one there.
            let (blocks, is_dead) = (&self.stored.blocks, !node.is_live(now.steady_ms));
            let may_hide = is_dead || node.status.devices.iter().any(|it| it.failed);
            let short = blocks.count(Health::Missing) + blocks.count(Health::UnderReplicated);
            let hidden = if duty == Duty::Drain && may_hide { short } else { 0 };
            let is_heard = node.is_confirmed || is_dead;
            let closed = self.closed_blocks_left(position).filter(|_| is_heard);
            let closed = closed.map(|left| left.max(hidden));
            closed_blocks_left = closed.or(node.replicas()).unwrap_or(0);
            open_blocks_left = self.open_blocks_left(node, duty);
            can_stop = (closed, open_blocks_left) == (Some(0), 0)
                && node.assigned_ms + IN_FLIGHT_MS <= now.steady_ms;
        }
        RosterEntry {
            id: node.known.id,
            address: node.known.address.clone(),
            is_live: node.is_live(now.steady_ms),
            duty,
            can_stop,
            closed_blocks_left,
            open_blocks_left,
        }
    }

    fn open_blocks_left(&self, node: &Node, duty: Duty) -> u64 {
        let open = self.stored.leases.files.iter().filter_map(|(_, lease)| lease.block.as_ref());
        let needing = open.filter(|open| open.chain.contains(&node.known.id)).filter(|open| {
            let chain = open.chain.iter().filter_map(|&other| self.nodes.position(other));
            let serving = chain.filter(|&other| self.nodes[other].standing == Standing::Serving);
            let least = self.stored.blocks.get(open.id).replication().min(2);
            duty == Duty::Drain || serving.count() < least.into()
        });
        needing.count() as u64
    }

    /// The part of a [`SetDuty`] that only the leader can judge.
    pub(super) fn check_duty(&self, caller: &Caller, call: &SetDuty) -> Result<()> {
        self.check_superuser(caller)?;
        let SetDuty { node: id, duty } = *call;
        let position = self.nodes.position(id);
        let node = &self.nodes[position.ok_or_else(|| error!(NotFound, "no DataNode is {id}"))?];
        let is_gone = node.known.is_dead && !node.is_live(self.now.steady_ms);
        ensure!(
            duty != Duty::Retire || is_gone || self.is_released(node),
            Busy,
            "DataNode {id} is live, so it can only be retired when it is drained"
        );
        Ok(())
    }

    /// The part of an [`EditAllowList`] that only the leader can judge.
    pub(super) fn check_exclusions(&self, caller: &Caller, call: &EditAllowList) -> Result<()> {
        self.check_superuser(caller)?;
        // It may be a retry of an edit that was made, and only `apply` can tell.
        let Ok(list) = edited(&self.stored.allow_list, call) else { return Ok(()) };
        let (will_admit, admits) = (gate(&list), gate(&self.stored.allow_list));
        for node in &self.nodes.all {
            let (id, address) = (node.known.id, &node.known.address);
            let is_empty = node.replicas() == Some(0) && node.placed == 0 && node.status.load == 0;
            ensure!(
                will_admit(id, address)
                    || !admits(id, address)
                    || is_empty
                    || self.is_released(node),
                Busy,
                "the list would shut out DataNode {id} at {address}, whose blocks may be needed; \
                 drain it first, or retire it if it is gone"
            );
        }
        Ok(())
    }

    fn is_released(&self, node: &Node) -> bool {
        matches!(node.known.duty, Duty::Drain | Duty::Retire)
            && self.can_stop(node.known.id, self.now)
    }

    pub(super) fn set_duty(&mut self, caller: &Caller, call: &SetDuty) -> Result<()> {
        self.check_superuser(caller)?;
        if let Some(position) = self.nodes.intern(call.node) {
            let node = &mut self.nodes[position];
            (node.known.duty, node.assigned_ms) = (call.duty, self.now.steady_ms);
            self.nodes.version += 1;
            self.judge_nodes();
        }
        Ok(())
    }

    pub(super) fn allow_list_sum(&self) -> u32 {
        crc32c(self.stored.allow_list.join(" ").as_bytes())
    }

    /// An edit that another has overtaken is judged again, since the two together may shut out a
    /// node that neither does alone.
    pub(super) fn edit_allow_list(
        &mut self,
        caller: &Caller,
        call: &EditAllowList,
        plan: &Plan,
    ) -> Result<(), Stop> {
        self.check_superuser(caller)?;
        if plan.allow_list != self.allow_list_sum() {
            return Err(Stop::Again);
        }
        self.stored.allow_list = edited(&self.stored.allow_list, call)?;
        let admits = gate(&self.stored.allow_list);
        for node in &mut self.nodes.all {
            if !admits(node.known.id, &node.known.address) {
                node.unregister();
            }
        }
        self.judge_nodes();
        Ok(())
    }

    pub(super) fn check_allowed(&self, id: NodeId, address: &str) -> Result<()> {
        ensure!(
            gate(&self.stored.allow_list)(id, address),
            PermissionDenied,
            "DataNode {id} at {address} is not on the cluster's allow-list"
        );
        Ok(())
    }

    /// The position of a node that may send heartbeats and reports.
    pub(super) fn registered(&self, id: NodeId) -> Result<u16> {
        self.nodes.registered(id).or_else(|refusal| {
            let address = self.nodes.address(id);
            address.map_or(Ok(()), |it| self.check_allowed(id, &it.address)).and(Err(refusal))
        })
    }
}
