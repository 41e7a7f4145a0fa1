# Apply with `reach dev -f reach.yaml`, or with `reach apply -f reach.yaml` while the broker runs.
tools:
  - name: weather.query
    description: Three-day forecast for a city
    endpoint: http://127.0.0.1:8080/v1/weather   # gets the parameters as a JSON POST
    effect: read                                 # a tool is a write unless it says so
    timeout: standard
    rate_limit: {qps: 100, burst: 20}
    params_schema:
      type: object
      required: [city]
      properties:
        city: {type: string, maxLength: 50}

agents:
  - agent_id: assistant                          # `reach agent key assistant` issues its key
    allow: ["weather.*"]
