//! What a recorded program sends, with any bytes in its place. See `crate::fuzz`.

use std::path::Path;

use super::mappings::parse_memory_map;
use crate::shared::protocol::{Message, Order};
use crate::shared::wire::Wire;

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    // Zeros are a whole value of each type, so these are each kind of message at its shortest.
    let messages = (0..16).map(|tag| [&[tag][..], &[0; 255]].concat());
    messages.chain([b"55d0c000-55d0e000 r--p 00000000 fe:00 12 /bin/app\n".to_vec()]).collect()
}

pub(crate) fn run(input: &[u8], _: &Path) {
    reads_back::<Message>(input);
    reads_back::<Order>(input);
    assert!(parse_memory_map(&String::from_utf8_lossy(input)).is_sorted());
}

fn reads_back<T: Wire>(mut input: &[u8]) {
    if let Ok(message) = T::take(&mut input) {
        let bytes = message.to_bytes();
        assert_eq!(T::take(&mut &bytes[..]).unwrap().to_bytes(), bytes);
    }
}
