// A stand-in for libcuda.so.1, for one thread. Memory is the host's, work ends at once, and kernels do nothing.
// It keeps the real driver's rules for captures, user objects and pools, and reuses the handles of streams as that does.

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { INVALID_VALUE = 1, CAPTURE_UNSUPPORTED = 900, CAPTURE_INVALIDATED = 901, RELAXED = 2, MOST = 4096 };

static int setting(const char *name, int usual) { return getenv(name) ? atoi(getenv(name)) : usual; }

#define SUCCEEDS(name) int name() { return 0; }
#define GIVES(name, type, value) int name(type *result) { *result = value; return 0; }

// The GPUs. STAND_IN_GPUS has three characters for the capability of each, as in "075090".

static const char *gpus(void) { return getenv("STAND_IN_GPUS") ? getenv("STAND_IN_GPUS") : "090"; }

int cuInit() { return setting("STAND_IN_INIT_STATUS", 0); }
int cuDriverGetVersion(int *version) { return (*version = setting("STAND_IN_VERSION", 13000)) ? 0 : 34; }
int cuGetErrorString(int status, const char **text) { *text = "refused by the stand-in"; return 0; }
int cuGetErrorName(int status, const char **text) { return cuGetErrorString(status, text); }
GIVES(cuDeviceGetCount, int, strlen(gpus()) / 3)
int cuDeviceGet(int *gpu, int ordinal) { *gpu = ordinal; return 0; }
int cuDeviceGetName(char *name) { strcpy(name, "Stand-in"); return 0; }
GIVES(cuDeviceTotalMem_v2, size_t, (size_t)1 << 30)

int cuDeviceGetAttribute(int *value, int attribute, int gpu) {
    const char *digits = gpus() + 3 * gpu;
    switch (attribute) {
    case 75: *value = (digits[0] - '0') * 10 + digits[1] - '0'; break;
    case 76: *value = digits[2] - '0'; break;
    case 115: *value = setting("STAND_IN_HAS_POOLS", 1); break;
    default: *value = 4;
    }
    return 0;
}

static void *current;
int cuDevicePrimaryCtxRetain(void **context) { *context = &current; return 0; }
GIVES(cuCtxGetCurrent, void *, current)
int cuCtxSetCurrent(void *context) { current = context; return 0; }
SUCCEEDS(cuDevicePrimaryCtxRelease_v2)

// Streams, and captures.

typedef struct { void *data; void (*destroy)(void *); } Object;
typedef struct { uint64_t id; int is_invalid, holders, count; Object *objects[16]; } Graph;
typedef struct { int is_used; Graph *capture; } Stream;

static Stream streams[MOST];
static Graph *capture;
static int mode;

static Graph *capture_of(Stream *stream) { return (uintptr_t)stream > 2 ? stream->capture : NULL; }
static int invalidate(void) { capture->is_invalid = 1; return CAPTURE_UNSUPPORTED; }
static int unless_capturing(void) { return capture && mode != RELAXED ? invalidate() : 0; }
static void trim(void);

int cuStreamCreate(Stream **stream) {
    for (*stream = streams; (*stream)->is_used; ++*stream) {}
    (*stream)->is_used = 1;
    return 0;
}

int cuStreamDestroy_v2(Stream *stream) { stream->is_used = 0; return 0; }
int cuStreamSynchronize(Stream *stream) { trim(); return capture_of(stream) ? invalidate() : unless_capturing(); }
int cuCtxSynchronize() { trim(); return capture ? invalidate() : 0; }
int cuThreadExchangeStreamCaptureMode(int *other) { int old = mode; mode = *other; *other = old; return 0; }

int cuStreamIsCapturing(Stream *stream, int *status) {
    *status = capture_of(stream) ? 1 + capture->is_invalid : 0;
    return 0;
}

int cuStreamGetCaptureInfo_v2(Stream *stream, int *status, uint64_t *id, Graph **graph) {
    if ((*graph = capture_of(stream))) *id = capture->id;
    return cuStreamIsCapturing(stream, status);
}

int cuStreamBeginCapture_v2(Stream *stream) {
    static uint64_t count;
    stream->capture = capture = calloc(1, sizeof(Graph));
    capture->id = ++count, capture->holders = 1;
    return 0;
}

int cuStreamEndCapture(Stream *stream, Graph **graph) {
    for (int at = 0; at < MOST; at++) streams[at].capture = NULL;
    *graph = capture, capture = NULL;
    return (*graph)->is_invalid ? CAPTURE_INVALIDATED : 0;
}

int cuUserObjectCreate(Object **object, void *data, void (*destroy)(void *)) {
    *(*object = malloc(sizeof(Object))) = (Object){data, destroy};
    return 0;
}

int cuGraphRetainUserObject(Graph *graph, Object *object) { graph->objects[graph->count++] = object; return 0; }
int cuGraphInstantiateWithFlags(Graph **instance, Graph *graph) { (*instance = graph)->holders++; return 0; }

int cuGraphDestroy(Graph *graph) {
    if (--graph->holders) return 0;
    for (int at = 0; at < graph->count; at++) graph->objects[at]->destroy(graph->objects[at]->data);
    return 0;
}

int cuGraphExecDestroy(Graph *instance) { return cuGraphDestroy(instance); }
SUCCEEDS(cuGraphLaunch) SUCCEEDS(cuUserObjectRelease)

GIVES(cuEventCreate, Graph **, calloc(1, sizeof(Graph *)))
int cuEventRecord(Graph **event, Stream *stream) { *event = capture_of(stream); return 0; }
int cuEventDestroy_v2(Graph **event) { free(event); return 0; }
GIVES(cuEventElapsedTime, float, 1.0f)

int cuStreamWaitEvent(Stream *stream, Graph **event) {
    if (*event) stream->capture = *event;
    return capture_of(stream) && !*event ? invalidate() : 0;
}

// Memory. There is one pool, and it is not the GPU's default one.

static size_t used, reserved;
static uint64_t threshold;
static struct { void *address; size_t bytes; } blocks[MOST];

static void trim(void) { if (reserved > threshold) reserved = used > threshold ? used : threshold; }

static int allocate(void **address, size_t bytes) {
    int at = 0;
    while (blocks[at].address) at++;
    blocks[at].address = *address = aligned_alloc(256, (bytes + 255) / 256 * 256), blocks[at].bytes = bytes;
    if ((used += bytes) > reserved) reserved = used;
    return 0;
}

static int release(void *address) {
    int at = 0;
    while (at < MOST && blocks[at].address != address) at++;
    if (at == MOST) abort();
    free(address), blocks[at].address = NULL, used -= blocks[at].bytes;
    return 0;
}

int cuMemAlloc_v2(void **address, size_t bytes) { return unless_capturing() ?: allocate(address, bytes); }
int cuMemFree_v2(void *address) { return unless_capturing() ?: release(address); }
GIVES(cuMemPoolCreate, void *, &threshold)
SUCCEEDS(cuMemPoolDestroy)
int cuMemPoolSetAttribute(uint64_t *pool, int attribute, uint64_t *value) { *pool = *value; return 0; }

int cuMemAllocFromPoolAsync(void **address, size_t bytes, void *pool, Stream *stream) {
    return capture_of(stream) ? invalidate() : cuMemAlloc_v2(address, bytes);
}

int cuMemFreeAsync(void *address, Stream *stream) { return capture_of(stream) ? INVALID_VALUE : cuMemFree_v2(address); }
int cuMemHostAlloc(void **address, size_t bytes) { *address = malloc(bytes); return unless_capturing(); }
int cuMemHostGetDevicePointer_v2(void **device, void *host) { *device = host; return 0; }
int cuMemsetD8Async(void *address, unsigned char byte, size_t bytes) { memset(address, byte, bytes); return 0; }
int cuMemcpyDtoDAsync_v2(void *to, void *from, size_t bytes) { memcpy(to, from, bytes); return 0; }
int cuMemcpyHtoDAsync_v2(void *to, void *from, size_t bytes) { return cuMemcpyDtoDAsync_v2(to, from, bytes); }
int cuMemcpyDtoHAsync_v2(void *to, void *from, size_t bytes) { return cuMemcpyDtoDAsync_v2(to, from, bytes); }
SUCCEEDS(cuMemsetD2D8Async) SUCCEEDS(cuMemcpy2DAsync_v2)

// Kernels.

static int failure_parameter = -1, launched_shared_bytes;
static unsigned char loaded_header[64];

int cuModuleLoadData(void **module, void *image) {
    memcpy(loaded_header, image, sizeof loaded_header);
    return unless_capturing();
}

SUCCEEDS(cuModuleGetFunction) SUCCEEDS(cuFuncSetAttribute) SUCCEEDS(cuTensorMapEncodeTiled)
GIVES(cuOccupancyMaxActiveBlocksPerMultiprocessor, int, 1)
GIVES(cuOccupancyMaxActiveClusters, int, 1)

typedef struct { unsigned grid[3], block[3], shared_bytes; } LaunchConfig;

int cuLaunchKernelEx(LaunchConfig *config, void *function, uint32_t ***parameters) {
    if (failure_parameter >= 0) **parameters[failure_parameter] = 1;
    failure_parameter = -1, launched_shared_bytes = config->shared_bytes;
    return 0;
}

// For the tests.

void stand_in_fail_next_launch(int parameter) { failure_parameter = parameter; }
size_t stand_in_launched_shared_bytes(void) { return launched_shared_bytes; }
size_t stand_in_loaded_byte(size_t at) { return loaded_header[at]; }
size_t stand_in_used_bytes(void) { return used; }
size_t stand_in_reserved_bytes(void) { return reserved; }
