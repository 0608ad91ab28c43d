//! Errors for the statuses of CUDA's and HIP's drivers.

use super::Error;
use crate::shared::cuda;

impl From<cuda::Failure> for Error {
    fn from(cuda::Failure { call, status }: cuda::Failure) -> Self {
        let description = cuda::Driver::get().and_then(|driver| driver.describe(status));
        Self::of_gpu_driver(call, status, description.as_deref())
    }
}

impl Error {
    /// For a call that CUDA's or HIP's driver has refused.
    pub(crate) fn of_gpu_driver(
        call: &str,
        status: cuda::Status,
        description: Option<&str>,
    ) -> Self {
        let error = Self::driver(call, status.0, description);
        if status.is_kernel_fault() { error.blame_kernel() } else { error }
    }
}
