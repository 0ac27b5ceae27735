parameters: {rate: 1e-3, country: no, day: 2020-01-02}
