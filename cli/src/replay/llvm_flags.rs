//! Reading the flags of `llvm-omp-kernel-replay` as its users type them.

use std::ffi::OsString;
use std::path::Path;

const TOOL: &str = "llvm-omp-kernel-replay";
const SWITCHES: [&str; 5] = ["verify", "save-output", "ignore-limits", "load-bitcode", "help"];
const WITH_VALUE: [&str; 4] = ["num-teams", "num-threads", "device-id", "repetitions"];

/// The command line as our own parser takes it. Under that tool's name, this is `offload-rr replay`.
pub(crate) fn translate(args: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
    let mut args: Vec<OsString> = args.into_iter().collect();
    let name = args.first().and_then(|program| Path::new(program).file_name()?.to_str());
    if name.is_some_and(|name| name.starts_with(TOOL)) {
        args.insert(1, "replay".into());
    }
    if args.get(1).is_none_or(|command| command != "replay") {
        return args;
    }
    let operands = args.split_off(args.iter().position(|arg| arg == "--").unwrap_or(args.len()));
    let flags = args.into_iter().filter_map(|arg| {
        arg.to_str().and_then(translate_flag).map_or(Some(arg), |flag| flag.map(OsString::from))
    });
    flags.chain(operands).collect()
}

/// `None` for what is none of LLVM's flags, and `Some(None)` for a switch that is turned off.
#[expect(clippy::option_option, reason = "the two levels are explained above")]
fn translate_flag(arg: &str) -> Option<Option<String>> {
    let flag = arg.strip_prefix("--").or_else(|| arg.strip_prefix('-'))?;
    let (name, value) = flag.split_once('=').unwrap_or((flag, "true"));
    match value.to_ascii_lowercase().as_str() {
        _ if WITH_VALUE.contains(&name) => Some(Some(format!("--{flag}"))),
        "1" | "true" | "yes" | "on" if SWITCHES.contains(&name) => Some(Some(format!("--{name}"))),
        "0" | "false" | "no" | "off" if SWITCHES.contains(&name) => Some(None),
        _ => SWITCHES.contains(&name).then(|| Some(format!("--{flag}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn translated(line: &str) -> String {
        translate(line.split(' ').map(OsString::from)).join(" ".as_ref()).into_string().unwrap()
    }

    #[test]
    fn only_llvm_s_own_flags_are_touched() {
        assert_eq!(
            translated(
                "bin/llvm-omp-kernel-replay-19 -verify=True -save-output=0 -num-teams 4 -device-id=-1 --args -1,2 -- -verify"
            ),
            "bin/llvm-omp-kernel-replay-19 replay --verify --num-teams 4 --device-id=-1 --args -1,2 -- -verify"
        );
        assert_eq!(
            translated("offload-rr record ./app -verify"),
            "offload-rr record ./app -verify"
        );
    }
}
