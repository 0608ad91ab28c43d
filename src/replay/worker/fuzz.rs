//! A worker's replies, which a kernel may have scribbled over. See `crate::fuzz`.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::path::Path;

use super::channel::{Channel, Frame, fault_frame};
use crate::error::{Error, Result};
use crate::replay::experiment::Observation;
use crate::verify::{Diagnosis, Verification};

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let replies = [
        Ok(Observation::of(Verification::of_nothing())),
        Err(Error::damaged(Path::new("file"), "reason")),
    ];
    let frames = replies.iter().map(|reply| {
        let json = serde_json::to_vec(reply).unwrap();
        [&json.len().to_le_bytes()[..], &[0; 8], &json].concat()
    });
    frames.chain([fault_frame(8).concat()]).collect()
}

pub(crate) fn run(input: &[u8], _: &Path) {
    let (socket, mut worker) = UnixStream::pair().unwrap();
    // More would not fit in the socket.
    worker.write_all(&input[..input.len().min(4096)]).unwrap();
    drop(worker);
    match (Channel { socket, peer: None }).receive::<Result<Observation>>(None) {
        Ok(Frame::Message(Ok(Observation { verification, survey, .. }), _)) => {
            drop(survey.differing().whole_words());
            drop((verification.to_string(), Diagnosis::of(&[verification])));
        }
        Ok(Frame::Message(Err(error), _)) => drop(error.to_string()),
        Ok(Frame::Fault(_) | Frame::FaultingCode(_)) | Err(_) => {}
    }
}
