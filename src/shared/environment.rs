//! The variables that bring the preload library into a process, and lead it to its recorder.

/// It holds the abstract name of the recorder's socket. A process in which it is empty is left alone, with all that it starts.
pub(crate) const SOCKET_VARIABLE: &str = "OFFLOAD_RR_CAPTURE";

const PRELOADS: &str = "LD_PRELOAD";
const SANITIZER_OPTIONS: &str = "ASAN_OPTIONS";

/// The address sanitizer's runtime insists on being the first library, though we hide none of its functions from the program.
const ANY_ORDER: &[u8] = b"verify_asan_link_order=0:";

/// What makes a process part of one recording.
pub(crate) struct Injection {
    /// The path of the preload library.
    pub(crate) library: Vec<u8>,
    pub(crate) socket: Vec<u8>,
}

impl Injection {
    /// The variables to set in an environment, whose values `get` gives. What they held is kept.
    pub(crate) fn changes<'a>(
        &self,
        get: impl Fn(&str) -> Option<&'a [u8]>,
    ) -> Vec<(&'static str, Vec<u8>)> {
        let mut changes = Vec::new();
        if get(SOCKET_VARIABLE) != Some(&self.socket) {
            changes.push((SOCKET_VARIABLE, self.socket.clone()));
        }
        // Ours comes first. A library with its own `dlsym` reaches the driver past every library behind it.
        let preloads = get(PRELOADS).unwrap_or_default().split(|byte| b": ".contains(byte));
        let preloads = preloads.filter(|it| !it.is_empty());
        if preloads.clone().next() != Some(&self.library) {
            let mut all = vec![&self.library[..]];
            all.extend(preloads.filter(|&it| it != self.library));
            changes.push((PRELOADS, all.join(&b':')));
        }
        let options = get(SANITIZER_OPTIONS).unwrap_or_default();
        if !options.windows(ANY_ORDER.len()).any(|it| it == ANY_ORDER) {
            changes.push((SANITIZER_OPTIONS, [ANY_ORDER, options].concat()));
        }
        changes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn changes(environment: &[(&str, &'static str)]) -> Vec<String> {
        let injection = Injection { library: b"/ours".into(), socket: b"socket".into() };
        let get = |name: &str| environment.iter().find(|it| it.0 == name).map(|it| it.1.as_bytes());
        let spell = |(name, value)| format!("{name}={}", String::from_utf8(value).unwrap());
        injection.changes(get).into_iter().map(spell).collect()
    }

    #[test]
    fn only_what_is_missing_is_added() {
        let options = (SANITIZER_OPTIONS, "verify_asan_link_order=0:a=1");
        let with_preloads =
            |list| changes(&[(SOCKET_VARIABLE, "socket"), options, (PRELOADS, list)]);
        assert_eq!(with_preloads("/ours:b.so"), [""; 0]);
        assert_eq!(with_preloads("a.so /ours:b.so"), ["LD_PRELOAD=/ours:a.so:b.so"]);
        assert_eq!(
            changes(&[(SANITIZER_OPTIONS, "a=1")]),
            [
                "OFFLOAD_RR_CAPTURE=socket",
                "LD_PRELOAD=/ours",
                "ASAN_OPTIONS=verify_asan_link_order=0:a=1"
            ]
        );
    }
}
