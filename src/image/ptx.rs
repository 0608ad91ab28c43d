//! The little that is read of PTX, the text that NVIDIA's driver compiles.

/// Whether `file`, or the start of one, begins with PTX's first directive.
pub(super) fn is_ptx(file: &[u8]) -> bool {
    Words(without_mark(file)).next() == Some(b".version")
}

fn without_mark(file: &[u8]) -> &[u8] {
    file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(file)
}

/// The text as a driver takes it: without a byte-order mark, and with one zero at its end.
pub(crate) fn as_c_string(file: &[u8]) -> Vec<u8> {
    without_mark(file).iter().copied().take_while(|&byte| byte != 0).chain([0]).collect()
}

/// The names of its kernels, in order.
pub(crate) fn kernels(file: &[u8]) -> Vec<String> {
    let (mut words, mut names) = (Words(without_mark(file)), Vec::new());
    while words.any(|word| word == b".entry") {
        names.extend(words.next().map(|name| String::from_utf8_lossy(name).into_owned()));
    }
    names.sort_unstable();
    names.dedup();
    names
}

/// What stands between spaces, brackets and comments.
struct Words<'a>(&'a [u8]);

impl<'a> Iterator for Words<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        let is_separator = |byte: &u8| byte.is_ascii_whitespace() || b"(){};".contains(byte);
        let after = |text: &'a [u8], end: &[u8]| {
            text.windows(end.len()).position(|it| it == end).map(|at| &text[at + end.len()..])
        };
        loop {
            self.0 = match self.0 {
                [] => return None,
                [b'/', b'/', rest @ ..] => after(rest, b"\n")?,
                [b'/', b'*', rest @ ..] => after(rest, b"*/")?,
                [first, rest @ ..] if is_separator(first) => rest,
                text => {
                    let word;
                    (word, self.0) =
                        text.split_at(text.iter().position(is_separator).unwrap_or(text.len()));
                    return Some(word);
                }
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comments_and_an_editor_s_marks_are_passed_over() {
        let text = "\u{feff}// .entry a\r\n/* .entry b */ .version 8.0\r\n.visible .entry c(\r\n){}.entry d{}";
        assert!(is_ptx(text.as_bytes()) && !is_ptx(b"// .version\nint main() {}"));
        assert_eq!(kernels(text.as_bytes()), ["c", "d"]);
        assert_eq!(as_c_string(b"\xef\xbb\xbf.version\0\0"), b".version\0");
    }
}
