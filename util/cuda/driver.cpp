#include "util/cuda/driver.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "proto/error.h"

namespace brickcache {
namespace {

template <class Function>
void look_up(void* library, const char* symbol, Function& function) {
  function = reinterpret_cast<Function>(::dlsym(library, symbol));
  if (function == nullptr) {
    throw Error(ErrorCode::device, fmt::format("the NVIDIA driver is too old: it lacks {}", symbol));
  }
}

}  // namespace

CudaDriver::CudaDriver() {
  // Never closed: the driver has threads of its own.
  void* library = ::dlopen("libcuda.so.1", RTLD_NOW);
  if (library == nullptr) throw Error(ErrorCode::device, fmt::format("no NVIDIA driver ({})", ::dlerror()));
#define BRICKCACHE_QUOTE(name) #name
#define BRICKCACHE_LOOK_UP(name) look_up(library, BRICKCACHE_QUOTE(name), name);
  BRICKCACHE_CUDA_FUNCTIONS(BRICKCACHE_LOOK_UP)
#undef BRICKCACHE_LOOK_UP
#undef BRICKCACHE_QUOTE
  record_context = reinterpret_cast<decltype(record_context)>(::dlsym(library, "cuCtxRecordEvent"));
  check(cuInit(0), "start CUDA");
}

void CudaDriver::check(CUresult result, const char* action) const {
  if (result == CUDA_SUCCESS) return;
  const char* cause = nullptr;
  cuGetErrorString(result, &cause);
  throw Error(ErrorCode::device, fmt::format("cannot {}: {} (CUDA error {})", action,
                                             cause != nullptr ? cause : "unknown", static_cast<int>(result)));
}

CUdevice CudaDriver::device_at(int ordinal) const {
  if (ordinal >= count()) {
    throw Error(ErrorCode::device, fmt::format("there is no GPU {}: CUDA sees {}", ordinal, count()));
  }
  CUdevice device = 0;
  check(cuDeviceGet(&device, ordinal), "open the GPU");
  return device;
}

CudaDevice::CudaDevice(int ordinal) : ordinal_(ordinal), device_(device_at(ordinal)) {
  retain_context();
}

CudaDevice::CudaDevice(const DeviceInfo& wanted) {
  for (; ordinal_ < count(); ++ordinal_) {
    device_ = device_at(ordinal_);
    if (describe().uuid == wanted.uuid) {
      retain_context();
      return;
    }
  }
  throw Error(
      ErrorCode::device,
      fmt::format("the daemon's GPU, {} ({}), is hidden from this process: check CUDA_VISIBLE_DEVICES",
                  wanted.name, wanted.uuid_text()));
}

int CudaDriver::count() const {
  int devices = 0;
  check(cuDeviceGetCount(&devices), "count the GPUs");
  return devices;
}

void CudaDevice::retain_context() {
  CUcontext context = nullptr;
  check(cuDevicePrimaryCtxRetain(&context, device_), "create a CUDA context");
  context_ = {context, [this](CUcontext) { cuDevicePrimaryCtxRelease(device_); }};
}

DeviceInfo CudaDriver::describe(CUdevice device) const {
  std::array<char, 256> name{};
  CUuuid uuid{};
  check(cuDeviceGetName(name.data(), name.size(), device), "read the GPU's name");
  check(cuDeviceGetUuid(&uuid, device), "read the GPU's UUID");
  DeviceInfo info{BackendKind::cuda, name.data()};
  std::memcpy(info.uuid.data(), uuid.bytes, info.uuid.size());
  return info;
}

// A failure here shows in the next call, which has no context. That keeps scopes usable in destructors.
CudaDevice::Scope::Scope(const CudaDevice& device)
    : device_(device), pushed_(device.cuCtxPushCurrent(device.context_.get()) == CUDA_SUCCESS) {}

CudaDevice::Scope::~Scope() {
  CUcontext popped = nullptr;
  if (pushed_) device_.cuCtxPopCurrent(&popped);
}

CUmemLocation CudaDevice::location() const {
  CUmemLocation here{};
  here.type = CU_MEM_LOCATION_TYPE_DEVICE;
  here.id = device_;
  return here;
}

void CudaDevice::record_all_work(CUevent event) const {
  const Scope scope(*this);
  check(record_context != nullptr ? record_context(context_.get(), event) : cuCtxSynchronize(),
        "mark a point behind all work on the GPU");
}

CUresult CudaDevice::query(CUevent event) const {
  const Scope scope(*this);
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  cuThreadExchangeStreamCaptureMode(&mode);
  const CUresult result = cuEventQuery(event);
  cuThreadExchangeStreamCaptureMode(&mode);
  return result;
}

Handle<CUstream> CudaDevice::make_stream() const {
  return make("create a stream", cuStreamDestroy,
              [&](CUstream* stream) { return cuStreamCreate(stream, CU_STREAM_NON_BLOCKING); });
}

Handle<CUevent> CudaDevice::make_event(unsigned flags) const {
  return make("create an event", cuEventDestroy,
              [&](CUevent* event) { return cuEventCreate(event, flags | CU_EVENT_DISABLE_TIMING); });
}

Handle<CUtexObject> CudaDevice::make_texture(CUarray array, CUfilter_mode filter) const {
  CUDA_RESOURCE_DESC resource{};
  resource.resType = CU_RESOURCE_TYPE_ARRAY;
  resource.res.array.hArray = array;
  CUDA_TEXTURE_DESC sampling{};
  std::ranges::fill(sampling.addressMode, CU_TR_ADDRESS_MODE_CLAMP);
  sampling.filterMode = filter;

  return make("create a texture", cuTexObjectDestroy,
              [&](CUtexObject* made) { return cuTexObjectCreate(made, &resource, &sampling, nullptr); });
}

Handle<CUdeviceptr> CudaDevice::allocate(std::uint64_t bytes) const {
  return make("allocate GPU memory", cuMemFree,
              [&](CUdeviceptr* address) { return cuMemAlloc(address, bytes); });
}

Handle<void*> CudaDevice::allocate_pinned(std::uint64_t bytes) const {
  return make("allocate pinned memory", cuMemFreeHost,
              [&](void** address) { return cuMemHostAlloc(address, bytes, 0); });
}

Handle<CUmodule> CudaDevice::load_module(const void* fat_binary) const {
  return make("load kernels", cuModuleUnload,
              [&](CUmodule* module) { return cuModuleLoadData(module, fat_binary); });
}

void CudaDevice::copy_to_host(void* to, CUdeviceptr from, std::size_t bytes, CUstream stream) const {
  const Scope scope(*this);
  check(cuMemcpyDtoHAsync(to, from, bytes, stream), "copy to the host");
  check(cuStreamSynchronize(stream), "copy to the host");
}

Handle<CUdeviceptr> CudaDevice::map(CUmemGenericAllocationHandle memory, std::uint64_t bytes,
                                    CUmemAccess_flags access) const {
  const Scope scope(*this);
  CUdeviceptr address = 0;
  check(cuMemAddressReserve(&address, bytes, 0, 0, 0), "reserve GPU addresses for the pool");
  Handle<CUdeviceptr> mapping(address, [this, bytes](CUdeviceptr mapped) {
    const Scope inner(*this);
    cuMemUnmap(mapped, bytes);
    cuMemAddressFree(mapped, bytes);
  });
  check(cuMemMap(address, bytes, 0, memory, 0), "map the pool");
  const CUmemAccessDesc rights{location(), access};
  check(cuMemSetAccess(address, bytes, &rights, 1), "get access to the pool");
  return mapping;
}

}  // namespace brickcache
