/* Preloaded into a contender's process, it makes every sync take 2 ms more, as on a cloud disk. */
#include <sys/syscall.h>
#include <unistd.h>

int fsync(int descriptor) {
    usleep(2000);
    return syscall(SYS_fsync, descriptor);
}

int fdatasync(int descriptor) {
    usleep(2000);
    return syscall(SYS_fdatasync, descriptor);
}
