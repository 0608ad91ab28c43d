//! Safe conversions from the objects of [`ol`], which share them and copy nothing.
#![expect(unsafe_code, reason = "the memory and the symbols come from another layer")]

use bytemuck::Pod;

use super::open::{Identity, share};
use super::{Block, Buffer, Device, Kernel, Program, Queue, start_up};
use crate::backend::Module;
use crate::backend::offload::Offload;
use crate::backend::offload_host::{OffloadHost, PluginModule};
use crate::error::{Error, Result};
use crate::ol;
use crate::support::guard;

/// The same device as `offload:N`, which can record.
impl TryFrom<ol::Device> for Device {
    type Error = Error;

    fn try_from(device: ol::Device) -> Result<Self> {
        guard::check_outside_callback()?;
        let identity = Identity::Offload(device.identity());
        if device.is_host() {
            share(identity, || OffloadHost::new(&device))
        } else {
            share(identity, || Offload::new(device))
        }
    }
}

/// The same device as `offload:N`, which can record.
///
/// While a launch is being recorded, other threads must not give the device work through `ol`, or the recording may not verify.
impl TryFrom<&ol::Device> for Device {
    type Error = Error;

    fn try_from(device: &ol::Device) -> Result<Self> {
        device.clone().try_into()
    }
}

/// A second buffer of the same memory, which stays until both are gone. To record it, [include](crate::Recorder::include) it.
impl<T: Pod> TryFrom<&ol::Buffer<T>> for Buffer<T> {
    type Error = Error;

    fn try_from(buffer: &ol::Buffer<T>) -> Result<Self> {
        let device = Device::try_from(buffer.device())?;
        // SAFETY: the shared buffer keeps the memory, which `ol` has zeroed or loaded, and lends out no reference to.
        let block = unsafe { Block::borrow(&device, buffer.range, Box::new(buffer.share())) };
        let memory = block.memory().clone();
        let memory = if buffer.is_global() { memory.of_variable() } else { memory };
        Ok(Self::new(memory, Some(Box::new(block))))
    }
}

/// The same loaded image, with its globals as they are now. It stays loaded until both are gone.
///
/// The kernels of the host plugin are then called [as the host's are](crate::HOST_KERNEL_HEADER), and not with one array of
/// pointers.
impl TryFrom<&ol::Program> for Program {
    type Error = Error;

    fn try_from(program: &ol::Program) -> Result<Self> {
        let device = Device::try_from(program.device())?;
        let gpu = device.properties().gpu;
        let module: Box<dyn Module> = if gpu.is_some() {
            start_up::refuse_host_rpc(program.image())?;
            Box::new(program.clone())
        } else {
            Box::new(PluginModule(program.clone()))
        };
        let symbols = program.symbols()?;
        // SAFETY: these are the program's symbols, and the module keeps it loaded.
        let program = unsafe { Self::new(&device, program.image().into(), module, symbols) };
        if let Some(gpu) = gpu {
            start_up::fill_device_environment(&program, gpu)?;
        }
        Ok(program)
    }
}

/// The same kernel, of the same loaded image. For several of one image, convert the program once.
impl TryFrom<&ol::Kernel> for Kernel {
    type Error = Error;

    fn try_from(kernel: &ol::Kernel) -> Result<Self> {
        Program::try_from(kernel.program())?.kernel(kernel.name())
    }
}

/// The same queue: work that is given to either runs in one order. Only a wait of `ol`'s reports the panic of a host callback.
impl TryFrom<&ol::Queue> for Queue {
    type Error = Error;

    fn try_from(queue: &ol::Queue) -> Result<Self> {
        let device = Device::try_from(queue.device())?;
        match device.backend_as::<Offload>() {
            Some(gpu) => Ok(Self::shared(&device, gpu.stream_on(queue.clone()))),
            // The host plugin does all work at once, so all of its queues are in one order.
            None => device.queue(),
        }
    }
}
