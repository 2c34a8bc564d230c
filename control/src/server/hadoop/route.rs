//! The way back to the client.

use ringfs_core::error;
use ringfs_hadoop::common::Empty;
use ringfs_hadoop::ipc::CallId;
use ringfs_hadoop::namenode::responses::FlagResponse;
use ringfs_hadoop::{Exception, Message};

use super::Forward;
use crate::server::Link;

#[derive(Clone, Copy)]
pub enum Route {
    /// The connection is the client's.
    Direct(CallId),
    /// The connection is another member's, whose request `frame` awaits the bytes for the client.
    Relayed { id: CallId, frame: u32 },
}

/// Answers one call.
#[derive(Clone, Copy)]
pub struct Out<'a> {
    pub link: &'a Link,
    pub route: Route,
}

impl Out<'_> {
    pub fn send(self, response: &impl Message) {
        self.write(|id, out| id.reply(response, out));
    }

    pub fn empty(self) {
        self.send(&Empty {});
    }

    pub fn flag(self, subject: bool) {
        self.send(&FlagResponse { subject });
    }

    pub fn fail(self, exception: &Exception) {
        match self.route {
            Route::Relayed { frame, .. } if exception.is_temporary() => {
                self.link
                    .reply::<Forward>(frame, Err(error!(Unavailable, "{}", exception.message)));
            }
            _ => self.write(|id, out| id.fail(exception, out)),
        }
    }

    fn write(self, encode: impl FnOnce(CallId, &mut Vec<u8>)) {
        match self.route {
            Route::Direct(id) => self.link.send_raw(|out| encode(id, out)),
            Route::Relayed { id, frame } => {
                let mut bytes = Vec::new();
                encode(id, &mut bytes);
                self.link.reply::<Forward>(frame, Ok(bytes));
            }
        }
    }
}
