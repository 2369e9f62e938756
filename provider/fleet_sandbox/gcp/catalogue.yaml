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
     sku: A4 Nvidia B200 (1 gpu slice), price: 16.11, quota: NVIDIA_B200_GPUS}

machine_types:
  - {name: a3-highgpu-8g, cpus: 208, memory_gb: 1872, gpu: nvidia-h100-80gb, gpu_count: 8, local_ssds: 16,
     disk_types: &third [hyperdisk-balanced, pd-balanced, pd-ssd], gvnic_only: true,
     sku: A3, core_price: 0.0255, ram_price: 0.0022}
  - {name: a3-megagpu-8g, cpus: 208, memory_gb: 1872, gpu: nvidia-h100-mega-80gb, gpu_count: 8, local_ssds: 16,
     disk_types: *third, gvnic_only: true, zones: [us-central1-a, us-central1-c, us-east4-a, europe-west4-b],
     sku: A3Plus, core_price: 0.0269, ram_price: 0.0023}
  - {name: a3-ultragpu-8g, cpus: 224, memory_gb: 2952, gpu: nvidia-h200-141gb, gpu_count: 8, local_ssds: 32,
     disk_types: &hyperdisk [hyperdisk-balanced], gvnic_only: true, rdma_nics: 8,
     zones: [us-central1-a, us-central1-b, europe-west4-a], sku: A3Ultra, core_price: 0.0255, ram_price: 0.0022}
  # A4 is billed by GPU slice alone: it has no core or memory SKU.
  - {name: a4-highgpu-8g, cpus: 224, memory_gb: 3968, gpu: nvidia-b200, gpu_count: 8, local_ssds: 32,
     disk_types: *hyperdisk, gvnic_only: true, rdma_nics: 8, zones: [us-central1-a, us-central1-b]}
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
