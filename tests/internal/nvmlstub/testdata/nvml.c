// A stand-in for libnvidia-ml.so.1, and for the start of libcuda.so.1. The build defines STATE, a folder, and DEVICES, the rows of the table below.
// A file STATE/UUID.PID.* holds a number of bytes, which are in use for as long as the file is locked.
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

enum { OK = 0, INVALID = 2, UNSUPPORTED = 3, TOO_SMALL = 7, MAX_USERS = 256 };
typedef unsigned long long bytes;
typedef struct { const char *uuid, *name; bytes total; unsigned mig, foreign_pids, no_sensors, capability; } device;
typedef struct { unsigned pid; bytes used; unsigned gpu_instance, compute_instance; } process;

static const device devices[] = {DEVICES{0}};
static const unsigned count = sizeof devices / sizeof *devices - 1;

static unsigned users(const device *d, process *into) {
  unsigned n = 0;
  size_t length = strlen(d->uuid);
  DIR *dir = opendir(STATE);
  for (struct dirent *e; dir && n < MAX_USERS && (e = readdir(dir));) {
    char text[32] = "";
    int fd = strncmp(e->d_name, d->uuid, length) ? -1 : openat(dirfd(dir), e->d_name, O_RDONLY | O_CLOEXEC);
    if (fd < 0) continue;
    if (flock(fd, LOCK_SH | LOCK_NB) && read(fd, text, sizeof text - 1) > 0)
      into[n++] = (process){atoi(e->d_name + length + 1) + (d->foreign_pids << 23), strtoull(text, 0, 10)};
    close(fd);
  }
  if (dir) closedir(dir);
  return n;
}

int cuInit(unsigned flags) { return atoi(getenv("NVMLSTUB_CUDA_ERROR") ?: "0"); }
int cuDriverGetVersion(int *version) { return *version = 12080, OK; }
int cuGetErrorString(int code, const char **text) { return *text = "unknown error", OK; }

int nvmlSystemGetDriverVersion(char *text, unsigned size) { return snprintf(text, size, "570.0"), OK; }
int nvmlDeviceGetCudaComputeCapability(const device *d, int *major, int *minor) { return *major = d->capability / 10, *minor = d->capability % 10, OK; }
int nvmlInit_v2(void) { return OK; }
int nvmlShutdown(void) { return OK; }
const char *nvmlErrorString(int code) { return code == UNSUPPORTED ? "Not Supported" : "Unknown Error"; }
int nvmlDeviceGetCount_v2(unsigned *n) { return *n = count, OK; }
int nvmlDeviceGetHandleByIndex_v2(unsigned i, const device **d) { return i < count ? *d = &devices[i], OK : INVALID; }
int nvmlDeviceGetUUID(const device *d, char *text, unsigned size) { return snprintf(text, size, "%s", d->uuid), OK; }
int nvmlDeviceGetName(const device *d, char *text, unsigned size) { return snprintf(text, size, "%s", d->name), OK; }
int nvmlDeviceGetMigMode(const device *d, unsigned *now, unsigned *next) { return *now = *next = d->mig, OK; }
int nvmlDeviceGetUtilizationRates(const device *d, unsigned *rates) { return rates[0] = 40, d->no_sensors ? UNSUPPORTED : OK; }
int nvmlDeviceGetPowerUsage(const device *d, unsigned *milliwatts) { return *milliwatts = 75000, d->no_sensors ? UNSUPPORTED : OK; }
int nvmlDeviceGetTemperature(const device *d, int sensor, unsigned *celsius) { return *celsius = 55, d->no_sensors ? UNSUPPORTED : OK; }

int nvmlDeviceGetMemoryInfo(const device *d, struct { bytes total, free, used; } *memory) {
  process all[MAX_USERS];
  bytes used = 0;
  for (unsigned i = users(d, all); i--;) used += all[i].used;
  memory->total = d->total;
  memory->used = used < d->total ? used : d->total;
  memory->free = d->total - memory->used;
  return OK;
}

int nvmlDeviceGetComputeRunningProcesses_v3(const device *d, unsigned *n, process *into) {
  process all[MAX_USERS];
  unsigned room = *n;
  if ((*n = users(d, all)) > room) return TOO_SMALL;
  memcpy(into, all, *n * sizeof *all);
  return OK;
}
