//! What a helper and the supervisor say to each other.

use crate::address::Address;
use byleave_core::text::OsText;
use serde::{Deserialize, Serialize};

/// The first message of a connection, from the helper.
#[derive(Serialize, Deserialize)]
pub enum Task {
    /// With the helper's standard streams.
    Ssh {
        address: Address,
        service: String,
        wants_version_2: bool,
    },
    /// With a listener, at which git's own HTTP helper will send its requests below `/prefix/`.
    Http {
        url: String,
        prefix: String,
    },
    /// `key` is the one that git in the sandbox has chosen.
    Sign {
        format: SignatureFormat,
        key: Option<String>,
        payload: OsText,
    },
    Verify {
        format: SignatureFormat,
        signature: OsText,
        payload: OsText,
    },
    /// These two come with the file.
    LfsDownload(LfsObject),
    LfsUpload(LfsObject),
}

byleave_core::named_enum! {
    /// As in git's `gpg.format`.
    SignatureFormat { OpenPgp = "openpgp", X509 = "x509", Ssh = "ssh" }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct LfsObject {
    pub remote: String,
    /// The server, if it is not the remote's own.
    pub server: Option<String>,
    pub id: String,
    pub size: u64,
}

/// From the supervisor.
#[derive(Serialize, Deserialize)]
pub enum Reply {
    /// With a file for a pack of the commits that `new` has and `old` lacks. The helper answers with an empty message.
    WantsCommits {
        old: String,
        new: String,
    },
    Done(Outcome),
    /// With the reason, for the model.
    Refused(String),
}

/// Of the program that the supervisor has run.
#[derive(Default, Serialize, Deserialize)]
pub struct Outcome {
    pub status: u8,
    pub output: OsText,
    pub errors: OsText,
}
