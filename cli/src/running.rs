//! The flags of the commands that run kernels.

use clap::{Args, ValueEnum};
use offload_rr::worker::Isolation;
use offload_rr::{Launch, PlacementStep, Tolerance};

#[derive(Debug, Args)]
pub(crate) struct Running {
    /// The device to run on: host, offload:N, cuda:N or hip:N [default: as the image calls for]
    #[arg(long, value_name = "NAME")]
    device: Option<String>,
    /// Run on this device of the kind that the image calls for; -1 for the recorded one
    #[arg(long, value_name = "N", conflicts_with = "device", allow_negative_numbers = true, value_parser = clap::value_parser!(i32).range(-1..))]
    device_id: Option<i32>,
    /// Whether memory may be put at other addresses, with the pointers to it moved
    #[arg(long, value_enum, default_value_t, value_name = "WHEN")]
    relocate: Relocate,
    /// Let numbers differ, as in f64:rel:1e-9 or y=f32:ulp:4, or ignore bytes, as in y[0..64]=ignore; may be repeated
    #[arg(long, value_name = "[TARGET=][TYPE:]KIND:VALUE")]
    pub(crate) tolerance: Vec<Tolerance>,
    /// Allow numbers of teams and threads outside the limits that the program stated
    #[arg(long)]
    pub(crate) ignore_limits: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
enum Relocate {
    /// Fail if the recorded addresses cannot be had
    Never,
    /// Relocate then, with a warning
    #[default]
    Auto,
    /// Relocate even if they can
    Always,
}

impl Running {
    pub(crate) fn isolation(&self) -> Isolation {
        let isolation = match self.relocate {
            Relocate::Never => Isolation::new().forbid(PlacementStep::Relocate),
            Relocate::Auto => Isolation::new(),
            Relocate::Always => Isolation::new().require(PlacementStep::Relocate),
        };
        let isolation = self.device.iter().fold(isolation, Isolation::device);
        self.device_index().into_iter().fold(isolation, Isolation::device_index)
    }

    pub(crate) fn device_name(&self, launch: &Launch) -> Option<String> {
        self.device.clone().or_else(|| launch.replay_device_name(self.device_index()).ok())
    }

    fn device_index(&self) -> Option<u32> {
        self.device_id?.try_into().ok()
    }
}
