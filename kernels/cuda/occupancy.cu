// Never launched. The driver is asked how many clusters of it fit, before any real kernel has been planned.
extern "C" __global__ void whole_sm() {}
