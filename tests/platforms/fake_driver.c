/* The part of libcuda.so.1 that dlmagic asks, with the real one's rule: once initialised, it fails in a fork. */
#include <unistd.h>

enum { SUCCESS = 0, NOT_INITIALIZED = 3 };
static pid_t owner;

int cuInit(unsigned flags) {
    if (!owner) owner = getpid();
    return owner == getpid() ? SUCCESS : NOT_INITIALIZED;
}

int cuDeviceGetCount(int *count) {
    *count = 1;
    return owner == getpid() ? SUCCESS : NOT_INITIALIZED;
}
