/* AMD's metadata names the parameters of an OpenCL kernel. Asking for the size of a team gives it hidden ones too. */
kernel void scale(global float4 *x, float factor, uint n) {
    x[n % __builtin_amdgcn_workgroup_size_x()] *= factor;
}
