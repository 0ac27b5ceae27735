apiVersion: v2
name: jetinfer
description: Serves models and pipelines of models over NATS JetStream, with a Deployment for each model
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
