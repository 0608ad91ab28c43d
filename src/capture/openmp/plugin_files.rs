//! Removing the host plugin's files for a program that died before it could.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::process::Pid;

use crate::shared::loaded::{PLUGIN_FILE_PREFIX, is_plugin_file};

/// The files that may still exist, each with its process. They are removed on drop.
#[derive(Default)]
pub(in crate::capture) struct PluginFiles(Vec<(Pid, PathBuf)>);

impl PluginFiles {
    /// Notes a file that is about to be created. If there is one of that name, it is somebody else's.
    pub(in crate::capture) fn expect(&mut self, process: Pid, suffix: &str) {
        let path = PathBuf::from(format!("{PLUGIN_FILE_PREFIX}{suffix}"));
        if is_plugin_file(&path) && !path.exists() {
            self.0.push((process, path));
        }
    }

    /// Forgets those that a process has removed itself.
    pub(in crate::capture) fn forget_removed(&mut self, process: Pid) {
        self.0.retain(|(owner, path)| *owner != process || path.exists());
    }
}

impl Drop for PluginFiles {
    fn drop(&mut self) {
        // A process in the background still needs its file. Unlike the directory, this link goes
        // before the process has been waited for.
        let is_alive =
            |process: Pid| Path::new(&format!("/proc/{}/exe", process.as_raw_pid())).exists();
        for (_, path) in self.0.iter().filter(|(process, _)| !is_alive(*process)) {
            // It may never have been created.
            fs::remove_file(path).ok();
        }
    }
}
