//! Making sense of what a program says of its OpenMP launches.

mod catalogue;
mod declared;
mod naming;
mod plugin_files;
mod snapshot;

pub(super) use catalogue::Catalogue;
pub(super) use naming::variable_of;
pub(super) use plugin_files::PluginFiles;
pub(super) use snapshot::LaunchState;
