# Shapes are Google's. Prices (dollars an hour), zones and quotas are illustrative.
accelerators:
  - {name: nvidia-tesla-t4, model: Tesla T4, memory_mib: 15360, max_per_vm: 4,
     sku: Nvidia Tesla T4 GPU, price: 0.35, quota: NVIDIA_T4_GPUS}
  - {name: nvidia-l4, model: NVIDIA L4, memory_mib: 23034,
     sku: Nvidia L4 GPU, price: 0.56, quota: NVIDIA_L4_GPUS}
  - {name: nvidia-tesla-a100, model: NVIDIA A100-SXM4-40GB, memory_mib: 40960, max_per_vm: 16,
     sku: Nvidia Tesla A100 GPU, price: 2.93, quota: NVIDIA_A100_GPUS}
  - {name: nvidia-a100-80gb, model: NVIDIA A100-SXM4-80GB, memory_mib: 81920,
     sku: Nvidia Tesla A100 80GB GPU, price: 3.93, quota: NVIDIA_A100_80GB_GPUS}
  - {name: nvidia-h100-80gb, model: NVIDIA H100 80GB HBM3, memory_mib: 81559,
     sku: Nvidia H100 80GB GPU, price: 9.8, quota: NVIDIA_H100_GPUS}
  - {name: nvidia-h100-mega-80gb, model: NVIDIA H100 80GB HBM3, memory_mib: 81559,
     sku: Nvidia H100 80GB Mega GPU, price: 10.34, quota: NVIDIA_H100_MEGA_GPUS}
  - {name: nvidia-h200-141gb, model: NVIDIA H200, memory_mib: 143771,
     sku: H200 141GB GPU, price: 10.6, quota: NVIDIA_H200_GPUS}
  - {name: nvidia-b200, model: NVIDIA B200, memory_mib: 183359,
     sku: A4 Nvidia B200 (1 gpu slice), price: 16.11, quota: NVIDIA_B200_GPUS, drivers: [open]}
  - {name: nvidia-gb200, model: NVIDIA GB200, memory_mib: 189471, max_per_vm: 4,
     sku: A4X Nvidia GB200 (1 gpu slice), price: 17.5, quota: NVIDIA_GB200_GPUS, drivers: [open]}
  - {name: nvidia-gb300, model: NVIDIA GB300, memory_mib: 284208, max_per_vm: 4,
     sku: A4X Max Nvidia GB300 (1 gpu slice), quota: NVIDIA_GB300_GPUS, drivers: [open]}
  - {name: nvidia-rtx-pro-6000, model: NVIDIA RTX PRO 6000 Blackwell Server Edition, memory_mib: 97887,
     sku: RTX 6000 96GB, price: 1.1, quota: NVIDIA_RTX_PRO_6000_GPUS, drivers: [open]}

machine_types:
  - {name: a3-highgpu-8g, cpus: 208, memory_gb: 1872, gpu: nvidia-h100-80gb, gpu_count: 8, local_ssds: 16,
     disk_types: &third [hyperdisk-balanced, pd-balanced, pd-ssd], gvnic_only: true,
     sku: A3, core_price: 0.0255, ram_price: 0.0022}
  - {name: a3-highgpu-1g, cpus: 26, memory_gb: 234, gpu: nvidia-h100-80gb, gpu_count: 1, local_ssds: 2,
     disk_types: *third, gvnic_only: true, models: [SPOT], zones: [us-central1-a],
     sku: A3, core_price: 0.0255, ram_price: 0.0022}
  - {name: a3-megagpu-8g, cpus: 208, memory_gb: 1872, gpu: nvidia-h100-mega-80gb, gpu_count: 8, local_ssds: 16,
     disk_types: *third, gvnic_only: true, zones: [us-central1-a, us-central1-c, us-east4-a, europe-west4-b],
     sku: A3Plus, core_price: 0.0269, ram_price: 0.0023}
  - {name: a3-ultragpu-8g, cpus: 224, memory_gb: 2952, gpu: nvidia-h200-141gb, gpu_count: 8, local_ssds: 32,
     disk_types: &hyperdisk [hyperdisk-balanced], gvnic_only: true, rdma_nics: 8, models: &scarce [SPOT, RESERVATION_BOUND],
     zones: [us-central1-a, us-central1-b, europe-west4-a], sku: A3Ultra, core_price: 0.0255, ram_price: 0.0022}
  # A4 is billed by GPU slice alone: it has no core or memory SKU.
  - {name: a4-highgpu-8g, cpus: 224, memory_gb: 3968, gpu: nvidia-b200, gpu_count: 8, local_ssds: 32,
     disk_types: *hyperdisk, gvnic_only: true, rdma_nics: 8, models: *scarce, zones: [us-central1-a, us-central1-b]}
  - {name: a4x-highgpu-4g, cpus: 140, memory_gb: 884, architecture: ARM64, gpu: nvidia-gb200, gpu_count: 4,
     local_ssds: 4, local_ssd_gb: 3000, titanium_ssd: true, disk_types: *hyperdisk, gvnic_only: true, rdma_nics: 4,
     gpu_topology: 1x72, models: [RESERVATION_BOUND], zones: [us-central1-a]}
  - {name: a4x-maxgpu-4g-metal, cpus: 144, memory_gb: 960, architecture: ARM64, gpu: nvidia-gb300, gpu_count: 4,
     local_ssds: 4, local_ssd_gb: 3000, titanium_ssd: true, disk_types: *hyperdisk, rdma_nics: 8,
     gpu_topology: 1x72, models: [RESERVATION_BOUND], zones: [us-central1-a]}
  - {name: g4-standard-6, cpus: 6, memory_gb: 22, gpu: nvidia-rtx-pro-6000, gpu_count: 1, vgpu: true,
     disk_types: *hyperdisk, gvnic_only: true, zones: [us-central1-a], sku: G4, core_price: 0.0489, ram_price: 0.0059}
  - {name: g4-standard-48, cpus: 48, memory_gb: 180, gpu: nvidia-rtx-pro-6000, gpu_count: 1, titanium_ssd: true,
     disk_types: *hyperdisk, gvnic_only: true, zones: [us-central1-a], sku: G4, core_price: 0.0489, ram_price: 0.0059}
  - {name: a2-highgpu-1g, cpus: 12, memory_gb: 85, gpu: nvidia-tesla-a100, gpu_count: 1,
     disk_types: &persistent [pd-standard, pd-balanced, pd-ssd], sku: A2, core_price: 0.0316, ram_price: 0.0042}
  - {name: a2-ultragpu-8g, cpus: 96, memory_gb: 1360, gpu: nvidia-a100-80gb, gpu_count: 8, local_ssds: 8,
     disk_types: *persistent, sku: A2, core_price: 0.0316, ram_price: 0.0042}
  - {name: g2-standard-4, cpus: 4, memory_gb: 16, gpu: nvidia-l4, gpu_count: 1,
     sku: G2, core_price: 0.025, ram_price: 0.0029}
  - {name: g2-standard-8, cpus: 8, memory_gb: 32, gpu: nvidia-l4, gpu_count: 1,
     sku: G2, core_price: 0.025, ram_price: 0.0029}
  - {name: n1-standard-4, cpus: 4, memory_gb: 15, attachable: [nvidia-tesla-t4], disk_types: *persistent,
     compact: false, sku: N1 Predefined, core_price: 0.0316, ram_price: 0.0042}
  - {name: e2-standard-2, cpus: 2, memory_gb: 8, disk_types: *persistent, compact: false,
     sku: E2, core_price: 0.0218, ram_price: 0.0029}
  - {name: n2-standard-2, cpus: 2, memory_gb: 8, disk_types: *persistent,
     sku: N2, core_price: 0.0316, ram_price: 0.0042}
  - {name: n4-standard-2, cpus: 2, memory_gb: 8, disk_types: *hyperdisk, compact: false, gvnic_only: true,
     sku: N4, core_price: 0.0312, ram_price: 0.0035}
  - {name: c4a-standard-4, cpus: 4, memory_gb: 16, architecture: ARM64, disk_types: *hyperdisk, compact: false,
     gvnic_only: true, sku: C4A Arm, core_price: 0.0309, ram_price: 0.0035}

images:
  - {project: ubuntu-os-cloud, family: ubuntu-2404-lts-amd64}
  - {project: ubuntu-os-cloud, family: ubuntu-2404-lts-arm64, architecture: ARM64}
  - {project: ubuntu-os-accelerator-images, family: ubuntu-accelerator-2204-amd64-with-nvidia-580, drivers: true}
  - {project: ubuntu-os-accelerator-images, family: ubuntu-accelerator-2404-amd64-with-nvidia-580, drivers: true}
  - {project: ubuntu-os-accelerator-images, family: ubuntu-accelerator-2404-arm64-with-nvidia-580, drivers: true,
     architecture: ARM64}
  - {project: deeplearning-platform-release, family: common-cu129-ubuntu-2204-nvidia-580, drivers: true,
     size_gb: 100}

quotas:
  CPUS: 50000
  IN_USE_ADDRESSES: 575
  GPUS_ALL_REGIONS: 4096
  NVIDIA_T4_GPUS: 128
  NVIDIA_L4_GPUS: 128
  NVIDIA_A100_GPUS: 128
  NVIDIA_A100_80GB_GPUS: 1024
  NVIDIA_H100_GPUS: 1024
  NVIDIA_H100_MEGA_GPUS: 1024
  NVIDIA_H200_GPUS: 1024
  NVIDIA_B200_GPUS: 1024
  NVIDIA_GB200_GPUS: 1024
  NVIDIA_GB300_GPUS: 1024
  NVIDIA_RTX_PRO_6000_GPUS: 128
