# Gives the model service this host's GPUs: docker compose -f compose.yaml -f compose.gpu.yaml up --build
services:
  model:
    image: jetinfer:cuda
    build: {context: ../.., dockerfile: deploy/docker/Dockerfile, target: cuda}
    environment:
      # Replicas share the devices, so they must see each other's reservations.
      JETINFER_GPU_LOCKS: /var/cache/jetinfer/gpus
    shm_size: 1gb
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]
