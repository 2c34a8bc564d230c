//! A call of one of Hadoop's clients, on its way to the leader.

use std::net::IpAddr;
use std::sync::Arc;

use ringfs_core::ErrorKind;
use ringfs_hadoop::ipc::{self, CallId};
use ringfs_hadoop::{Exception, exception};
use ringfs_rpc::calls;

use super::Arrival;
use super::route::{Out, Route};
use crate::disk::archived;
use crate::node::Node;
use crate::relay::Patience;
use crate::server::Link;
use crate::state::hadoop::RetryId;

calls! {
    0x0410 => Forward => Vec<u8>;
}

archived! {
    /// A client's call, with all that the leader would have seen. The reply is the client's frame.
    pub struct Forward {
        pub user: String,
        pub host: IpAddr,
        /// As the client sent it.
        pub client: Option<[u8; 16]>,
        pub retry: RetryId,
        pub protocol: String,
        pub method: String,
        pub body: Vec<u8>,
    }
}

impl Forward {
    pub(super) fn new(Arrival { call, retry, host, .. }: &Arrival) -> Self {
        Self {
            user: call.user.into(),
            host: *host,
            client: call.id.client,
            retry: *retry,
            protocol: call.protocol.into(),
            method: call.method.into(),
            body: call.body.into(),
        }
    }

    pub(super) fn arrival(&self, frame: u32) -> Arrival<'_> {
        let (Self { user, protocol, method, body, .. }, id) = (self, self.id());
        let call = ipc::Call { id, user, protocol, method, body };
        Arrival { call, retry: self.retry, host: self.host, route: Route::Relayed { id, frame } }
    }

    fn id(&self) -> CallId {
        CallId { client: self.client, number: self.retry.call }
    }
}

/// Relays a call that arrived on `link`, and answers it there. Repeating it is safe, since the
/// replicated state recognizes its id.
pub fn start(node: Arc<Node>, call: Forward, link: &Arc<Link>) {
    let route = Route::Direct(call.id());
    link.relay(
        call.body.len(),
        async move { node.relay.deliver(&call, Patience::HADOOP).await },
        move |link, cause| {
            let class = match cause.kind {
                ErrorKind::Unavailable | ErrorKind::NotLeader => exception::STANDBY,
                _ => exception::IO,
            };
            Out { link, route }.fail(&Exception::new(class, cause.message));
        },
    );
}
