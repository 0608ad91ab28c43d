//! Making sense of what a program says of its OpenMP launches.

mod catalogue;
mod declared;
mod plugin_files;
mod snapshot;

pub(super) use catalogue::{Catalogue, variable_of};
pub(super) use plugin_files::PluginFiles;
pub(super) use snapshot::LaunchState;
