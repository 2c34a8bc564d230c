//! The IPC codec and the table of methods.

use ringfs_hadoop::ipc::headers::{SASL_ID, STATUS_FATAL};
use ringfs_hadoop::ipc::{Call, CallId, caller};
use ringfs_hadoop::namenode::responses::FlagResponse;
use ringfs_hadoop::namenode::{CLIENT, METHODS, Request, UNBUILT};
use ringfs_hadoop::{Exception, exception};

use crate::targets::{MAX_FRAME_BYTES, converse};

const ID: CallId = CallId { client: Some([0xab; 16]), number: 300 };

pub fn stat(number: i32) -> Vec<u8> {
    caller::call(CallId { number, ..ID }, CLIENT, "getFileInfo", b"\x0a\x01/")
}

#[test]
fn calls_follow_the_greeting_and_only_sasl_is_answered() {
    for with_sasl in [false, true] {
        let bytes = [caller::greeting("alice", with_sasl), stat(0), caller::ping(), stat(1)];
        let ((calls, is_accepted), out) = converse(&bytes.concat(), 1);
        let expected = [0, 1].map(|number| {
            let (id, body) = (CallId { number, ..ID }, b"\x0a\x01/");
            format!(
                "{:?}",
                Call { id, user: "alice", protocol: CLIENT, method: "getFileInfo", body }
            )
        });
        assert_eq!((calls, is_accepted), (expected.into(), true));
        let answer = out.get(4..).map(|frame| caller::reply(frame).unwrap());
        let answer = answer.map(|(header, body)| (header.call_id as i32, body));
        assert_eq!(answer, with_sasl.then_some((SASL_ID, &[0x10, 0][..])));
    }
}

#[test]
fn a_broken_connection_is_told_why() {
    let greeting = caller::greeting("alice", false);
    let too_large = (MAX_FRAME_BYTES as u32 + 1).to_be_bytes();
    let cases = [
        (b"hrpc\x04\0\0".to_vec(), "version 4"),
        (b"hello, world".to_vec(), "does not speak"),
        (b"hrpc\x09\0\x01".to_vec(), "authentication protocol 1"),
        (b"hrpc\x09\0\0\0\0\x20\x01".to_vec(), "past the limit"),
        ([&greeting[..7], &stat(5)].concat(), "call 5 is out of place"),
        ([&greeting[..], &greeting[7..]].concat(), "call -3 is out of place"),
        ([&greeting[..], &too_large].concat(), "past the limit"),
        ([&greeting[..], b"\0\0\0\x01\x09"].concat(), "past the end"),
        ([&greeting[..], &caller::call(ID, CLIENT, &"m".repeat(256), &[])].concat(), "too long"),
        (caller::greeting("", false), "user name"),
    ];
    for (bytes, cause) in cases {
        let ((calls, is_accepted), out) = converse(&bytes, usize::MAX);
        let (header, _) = caller::reply(&out[4..]).unwrap();
        assert_eq!((calls.len(), is_accepted, header.status), (0, false, STATUS_FATAL));
        assert!(header.error_msg().contains(cause), "{header:?}");
    }
}

#[test]
fn replies_keep_their_bytes() {
    let mut out = Vec::new();
    ID.reply(&FlagResponse { subject: false }, &mut out);
    CallId { client: None, number: 1 }.fail(&Exception::new("E", "m"), &mut out);
    let success =
        [b"\0\0\0\x1d\x19\x08\xac\x02\x10\0\x18\x09\x3a\x10", &[0xab; 16][..], b"\x02\x08\0"];
    let failure = b"\0\0\0\x0f\x0e\x08\x01\x10\x01\x18\x09\x22\x01E\x2a\x01m\x30\x01";
    assert_eq!(out, [&success.concat()[..], failure].concat());
}

#[test]
fn a_method_that_is_not_served_is_refused_by_its_cause() {
    let class = |protocol, method| {
        Request::parse(&Call { id: ID, user: "", protocol, method, body: &[] }).unwrap_err().class
    };
    assert_eq!(class(CLIENT, "createSnapshot"), exception::UNSUPPORTED);
    assert_eq!(class(CLIENT, "noSuchThing"), exception::NO_SUCH_METHOD);
    assert_eq!(class("another", "getFileInfo"), exception::NO_SUCH_METHOD);
}

#[test]
fn only_a_list_of_paths_may_be_large() {
    let body = &b"\x12\x02/a".repeat(100_000);
    let parse = |method| Request::parse(&Call { id: ID, user: "", protocol: CLIENT, method, body });
    assert!(parse("concat").is_ok());
    assert!(parse("rename").unwrap_err().message.contains("past the limit"));
}

#[test]
fn the_documentation_names_every_method() {
    let page = include_str!("../../../docs/hadoop.md");
    let refused = UNBUILT.iter().flat_map(|(_, names)| names.split(' '));
    for name in METHODS.iter().map(|(_, name)| *name).chain(refused) {
        assert!(page.contains(&format!("`{name}`")), "docs/hadoop.md lacks {name}");
    }
}
