name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    # The checks need the CUDA Toolkit, but no GPU.
    container: nvidia/cuda:13.0.1-cudnn-devel-ubuntu24.04
    steps:
      - uses: actions/checkout@v4
      # Ubuntu's Chromium is a snap, which a container cannot run.
      - run: apt-get update && apt-get install -y unzip
      - uses: browser-actions/setup-chrome@v2
        with:
          install-chromedriver: true
          install-dependencies: true
      - run: .ci/run

  package:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: scripts/package
      - uses: actions/upload-artifact@v4
        with:
          name: packages
          path: |
            build/package/spool*.deb
            build/package/spool*.tar.gz
