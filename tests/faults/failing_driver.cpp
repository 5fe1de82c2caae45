// A stand-in for libcuda whose calls fail as the fault switch says, which no real GPU does on request. Its
// memory is a memfd, its copies happen only when they are waited for, and it runs no kernel.
#include <cuda.h>

#include <algorithm>
#include <cstring>
#include <tuple>
#include <vector>

#include "tests/faults/fault_switch.h"

using brickcache::test::Call;

struct CUstream_st {  // NOLINT(readability-identifier-naming)
  std::vector<CUDA_MEMCPY3D> copies;
};

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name,performance-no-int-to-ptr)
namespace {

brickcache::test::FaultSwitch* const faults = brickcache::test::map_fault_switch();

template <class Effect>
CUresult unless_failing(Call kind, Effect effect) {
  if (faults != nullptr && (faults->fails(kind) || (kind != Call::gpu_any && faults->fails(Call::gpu_any))))
    return CUDA_ERROR_OUT_OF_MEMORY;
  effect();
  return CUDA_SUCCESS;
}

char* at(CUdeviceptr address) {
  return reinterpret_cast<char*>(address);
}

void finish(CUstream stream) {
  if (faults != nullptr && faults->hold_gpu_copies) {
    ++faults->hanging;
    while (faults->hold_gpu_copies) ::usleep(2000);
  }
  for (const CUDA_MEMCPY3D& copy : stream->copies) {
    const bool up = copy.dstMemoryType == CU_MEMORYTYPE_DEVICE;
    char* to = up ? at(copy.dstDevice) : static_cast<char*>(copy.dstHost);
    const char* from = up ? static_cast<const char*>(copy.srcHost) : at(copy.srcDevice);
    for (size_t z = 0; z < copy.Depth; ++z) {
      for (size_t y = 0; y < copy.Height; ++y) {
        std::memcpy(
            to + (z * copy.dstHeight + y) * copy.dstPitch,
            from + ((copy.srcZ + z) * copy.srcHeight + copy.srcY + y) * copy.srcPitch + copy.srcXInBytes,
            copy.WidthInBytes);
      }
    }
  }
  stream->copies.clear();
}

}  // namespace

#define DOES(...)                                               \
  {                                                             \
    return unless_failing(Call::gpu_any, [&] { __VA_ARGS__; }); \
  }
#define SUCCEEDS         \
  {                      \
    return CUDA_SUCCESS; \
  }
#define IS_NOT_SUPPORTED             \
  {                                  \
    return CUDA_ERROR_NOT_SUPPORTED; \
  }

// clang-format off
CUresult cuInit(unsigned) DOES()
CUresult cuGetErrorString(CUresult, const char** text) { *text = "out of memory"; return CUDA_SUCCESS; }
CUresult cuDeviceGet(CUdevice* device, int) DOES(*device = 0)
CUresult cuDeviceGetCount(int* count) DOES(*count = 1)
CUresult cuDeviceGetName(char* name, int size, CUdevice) DOES(std::strncpy(name, "stand-in", size))
CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice)
  DOES(const char* visible = std::getenv("CUDA_VISIBLE_DEVICES"); *uuid = {{visible != nullptr ? visible[0] : '0'}})
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) DOES(*context = nullptr)
CUresult cuMemGetInfo(size_t* free, size_t* total) DOES(*free = *total = 64 << 20)
CUresult cuMemGetAllocationGranularity(size_t* bytes, const CUmemAllocationProp*, CUmemAllocationGranularity_flags)
  DOES(*bytes = 2 << 20)
CUresult cuMemCreate(CUmemGenericAllocationHandle* memory, size_t bytes, const CUmemAllocationProp*, unsigned long long)
  DOES(*memory = ::memfd_create("gpu", MFD_CLOEXEC);
       if (::ftruncate(static_cast<int>(*memory), static_cast<off_t>(bytes)) != 0) std::abort())
CUresult cuMemExportToShareableHandle(void* fd, CUmemGenericAllocationHandle memory, CUmemAllocationHandleType, unsigned long long)
  DOES(*static_cast<int*>(fd) = ::dup(static_cast<int>(memory)))
CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle* memory, void* fd, CUmemAllocationHandleType)
  DOES(*memory = reinterpret_cast<std::uintptr_t>(fd))
CUresult cuMemAddressReserve(CUdeviceptr* address, size_t bytes, size_t, CUdeviceptr, unsigned long long)
  DOES(*address = reinterpret_cast<CUdeviceptr>(::mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)))
CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t, CUmemGenericAllocationHandle memory, unsigned long long)
  DOES(std::ignore = ::mmap(at(address), bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, static_cast<int>(memory), 0))
CUresult cuMemSetAccess(CUdeviceptr, size_t, const CUmemAccessDesc*, size_t) DOES()
CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char value, size_t bytes, CUstream) DOES(std::memset(at(address), value, bytes))
CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream) DOES(std::memcpy(to, at(from), bytes))
CUresult cuStreamCreate(CUstream* stream, unsigned) DOES(*stream = new CUstream_st)
CUresult cuStreamDestroy(CUstream stream) { delete stream; return CUDA_SUCCESS; }
CUresult cuEventCreate(CUevent*, unsigned) DOES()
CUresult cuModuleGetFunction(CUfunction*, CUmodule, const char*) DOES()

CUresult cuModuleLoadData(CUmodule*, const void*) { return unless_failing(Call::gpu_kernels, [] {}); }
CUresult cuMemHostRegister(void*, size_t, unsigned) { return unless_failing(Call::gpu_pin, [] {}); }
CUresult cuMemcpy3DAsync(const CUDA_MEMCPY3D* copy, CUstream stream) {
  return unless_failing(Call::gpu_copy, [&] { stream->copies.push_back(*copy); });
}
CUresult cuStreamSynchronize(CUstream stream) { return unless_failing(Call::gpu_copy, [&] { finish(stream); }); }
CUresult cuEventRecord(CUevent, CUstream stream) { return cuStreamSynchronize(stream); }

CUresult cuEventSynchronize(CUevent) SUCCEEDS
CUresult cuEventQuery(CUevent) SUCCEEDS
CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode*) SUCCEEDS
CUresult cuEventDestroy(CUevent) SUCCEEDS
CUresult cuCtxPushCurrent(CUcontext) SUCCEEDS
CUresult cuCtxPopCurrent(CUcontext*) SUCCEEDS
CUresult cuCtxSynchronize() SUCCEEDS
CUresult cuDevicePrimaryCtxRelease(CUdevice) SUCCEEDS
CUresult cuMemHostUnregister(void*) SUCCEEDS
CUresult cuMemRelease(CUmemGenericAllocationHandle) SUCCEEDS
CUresult cuMemUnmap(CUdeviceptr, size_t) SUCCEEDS
CUresult cuMemAddressFree(CUdeviceptr, size_t) SUCCEEDS
CUresult cuModuleUnload(CUmodule) SUCCEEDS

CUresult cuDriverGetVersion(int*) IS_NOT_SUPPORTED
CUresult cuMemAlloc(CUdeviceptr*, size_t) IS_NOT_SUPPORTED
CUresult cuMemFree(CUdeviceptr) IS_NOT_SUPPORTED
CUresult cuMemHostAlloc(void**, size_t, unsigned) IS_NOT_SUPPORTED
CUresult cuMemFreeHost(void*) IS_NOT_SUPPORTED
CUresult cuMemcpyHtoDAsync(CUdeviceptr, const void*, size_t, CUstream) IS_NOT_SUPPORTED
CUresult cuMemcpyAsync(CUdeviceptr, CUdeviceptr, size_t, CUstream) IS_NOT_SUPPORTED
CUresult cuStreamWaitEvent(CUstream, CUevent, unsigned) IS_NOT_SUPPORTED
CUresult cuMemPoolCreate(CUmemoryPool*, const CUmemPoolProps*) IS_NOT_SUPPORTED
CUresult cuMemPoolDestroy(CUmemoryPool) IS_NOT_SUPPORTED
CUresult cuMemPoolSetAttribute(CUmemoryPool, CUmemPool_attribute, void*) IS_NOT_SUPPORTED
CUresult cuMemAllocFromPoolAsync(CUdeviceptr*, size_t, CUmemoryPool, CUstream) IS_NOT_SUPPORTED
CUresult cuMemFreeAsync(CUdeviceptr, CUstream) IS_NOT_SUPPORTED
CUresult cuArray3DCreate(CUarray*, const CUDA_ARRAY3D_DESCRIPTOR*) IS_NOT_SUPPORTED
CUresult cuArrayDestroy(CUarray) IS_NOT_SUPPORTED
CUresult cuTexObjectCreate(CUtexObject*, const CUDA_RESOURCE_DESC*, const CUDA_TEXTURE_DESC*, const CUDA_RESOURCE_VIEW_DESC*) IS_NOT_SUPPORTED
CUresult cuTexObjectDestroy(CUtexObject) IS_NOT_SUPPORTED
CUresult cuSurfObjectCreate(CUsurfObject*, const CUDA_RESOURCE_DESC*) IS_NOT_SUPPORTED
CUresult cuSurfObjectDestroy(CUsurfObject) IS_NOT_SUPPORTED
extern "C" CUresult cuGraphicsGLRegisterImage(CUgraphicsResource*, unsigned, unsigned, unsigned) IS_NOT_SUPPORTED
CUresult cuGraphicsUnregisterResource(CUgraphicsResource) IS_NOT_SUPPORTED
CUresult cuGraphicsMapResources(unsigned, CUgraphicsResource*, CUstream) IS_NOT_SUPPORTED
CUresult cuGraphicsUnmapResources(unsigned, CUgraphicsResource*, CUstream) IS_NOT_SUPPORTED
CUresult cuGraphicsSubResourceGetMappedArray(CUarray*, CUgraphicsResource, unsigned, unsigned) IS_NOT_SUPPORTED
CUresult cuLaunchKernel(CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, CUstream, void**, void**) IS_NOT_SUPPORTED
    // clang-format on
    // NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name,performance-no-int-to-ptr)
