# The source of /openapi.json. openapi.go adds the paths with a version, the parameters in paths, each
# operation's error, and the schemas of the Go types that are written as they are. openapi_models.go adds each model's routes.
openapi: 3.0.3
info:
  title: jetinfer
  description: >-
    Serves models and ensembles of models. A request's body may have the Content-Encoding gzip or deflate, and a model's
    answer of 32 KiB or more follows Accept-Encoding. Triton's routes for CUDA's shared memory, and for trace and log
    settings, answer 501. So do those for system shared memory, unless the gateway has --shared-memory.
security: [{}, {key: []}]
tags:
  - {name: predict, description: Calls without tensor metadata}
  - {name: tasks, description: Requests that are stored until they are done}
  - {name: v2, description: "The Open Inference Protocol, with Triton's extensions"}
  - {name: openai, description: OpenAI's API}
  - {name: anthropic, description: Anthropic's Messages API}
  - {name: cohere, description: Cohere's rerank API}
  - {name: tei, description: The API of Text Embeddings Inference}
  - {name: kserve, description: KServe's V1 protocol}
  - {name: mesh, description: The state of the mesh}

paths:
  /api/models/{name}/predict:
    post:
      operationId: predict
      tags: [predict]
      summary: Call a model and wait for its answer
      parameters:
        - &version {name: version, in: query, description: Picks a version., schema: {type: integer, minimum: 1}}
        - &timeout {name: timeout, in: query, description: Shortens the deadline., schema: {type: string}, example: 500ms}
        - &priority
          name: priority
          in: query
          description: Which waiting request goes first. The header Jetinfer-Priority says the same. A key's priority is its default and its ceiling.
          schema: {type: string, enum: [high, normal, low]}
        - &output {name: output, in: query, description: Returns this one-element output as the whole body., schema: {type: string}}
        - &timings {name: timings, in: query, description: Adds the time that each step took., schema: {type: boolean}}
        - &exact {name: exact, in: query, description: "Gives numeric outputs as {datatype, shape, b64}, which loses nothing.", schema: {type: boolean}}
        - &parameters
          name: parameters
          in: query
          description: Each param.NAME=VALUE overlays one of the model's parameters.
          schema: {type: object, additionalProperties: {type: string}}
          example: {param.threshold: "0.5"}
        - &traceparent {name: traceparent, in: header, description: W3C trace context., schema: {type: string}}
        - &tracestate {name: tracestate, in: header, description: W3C trace context., schema: {type: string}}
      requestBody:
        content:
          application/json: {schema: {$ref: "#/components/schemas/PredictRequest"}}
          multipart/form-data: &form {schema: {type: object, additionalProperties: {type: string, format: binary}}}
          application/octet-stream: &bytes {schema: {type: string, format: binary}}
      responses:
        "200":
          description: "The outputs; with `Accept: text/event-stream` an event for each response; with `output` that element."
          content:
            application/json: {schema: {$ref: "#/components/schemas/PredictAnswer"}}
            text/event-stream: &text {schema: {type: string}}
            "*/*": *bytes

  /api/models/{name}/tasks:
    post:
      operationId: submitTask
      tags: [tasks]
      summary: Store a request as a task
      parameters:
        - *version
        - *parameters
        - *priority
        - {name: delay, in: query, description: The task starts no sooner., schema: {type: string}, example: 10m}
        - {name: webhook, in: query, description: A URL that is told when the task has finished., schema: {type: string}}
        - {name: Idempotency-Key, in: header, description: A repeat gets the task that exists., schema: {type: string, maxLength: 256}}
        - &jsonSize
          name: Inference-Header-Content-Length
          in: header
          description: The length of the JSON in a V2 body that goes on with binary tensors. With 0, the body is the model's one input.
          schema: {type: integer, minimum: 0}
        - *traceparent
        - *tracestate
      requestBody:
        content:
          application/json:
            schema: {anyOf: [{$ref: "#/components/schemas/PredictRequest"}, {$ref: "#/components/schemas/InferRequest"}]}
          multipart/form-data: *form
          application/octet-stream: *bytes
      responses:
        "202": &task {description: The task's status., content: {application/json: {schema: {$ref: "#/components/schemas/Task"}}}}
  /api/tasks:
    get:
      operationId: listTasks
      tags: [tasks]
      summary: List tasks
      parameters:
        - &model {name: model, in: query, description: Only this model's., schema: {type: string}}
        - {name: state, in: query, schema: {type: string, enum: [queued, running, succeeded, failed, cancelled]}}
        - {name: order, in: query, schema: {type: string, enum: [model, newest], default: model}}
        - {name: limit, in: query, schema: {type: integer, default: 100, maximum: 1000}}
        - {name: cursor, in: query, description: The `next` of the page before., schema: {type: string}}
      responses:
        "200": {description: One page., content: {application/json: {schema: {$ref: "#/components/schemas/TaskPage"}}}}
  /api/tasks/retry:
    post:
      operationId: retryFailedTasks
      tags: [tasks]
      summary: Queue every failed task again
      parameters: [*model]
      responses:
        "202":
          description: How many were queued, and why others were not.
          content: {application/json: {schema: {$ref: "#/components/schemas/Retries"}}}
  /api/tasks/{id}:
    get:
      operationId: taskStatus
      tags: [tasks]
      summary: Get a task's status
      parameters:
        - &wait {name: wait, in: query, description: Waits this long for the task to finish., schema: {type: string}, example: 30s}
      responses: {"200": *task}
  /api/tasks/{id}/result:
    get:
      operationId: taskResult
      tags: [tasks]
      summary: Get a task's outputs
      parameters:
        - *wait
        - *output
        - *exact
        - {name: binary, in: query, description: Gives a V2 answer with binary tensors., schema: {type: boolean}}
      responses:
        "200":
          description: The answer that predict would have given.
          headers: &jsonSizeOfAnswer
            Inference-Header-Content-Length: {description: The length of the JSON if binary tensors follow it., schema: {type: integer}}
          content:
            application/json: {schema: {$ref: "#/components/schemas/PredictAnswer"}}
            "*/*": *bytes
  /api/tasks/{id}/cancel:
    post: {operationId: cancelTask, tags: [tasks], summary: Cancel a queued or running task, responses: {"200": *task}}
  /api/tasks/{id}/retry:
    post: {operationId: retryTask, tags: [tasks], summary: Queue a failed or cancelled task again, responses: {"202": *task}}

  /v2:
    get:
      operationId: serverMetadata
      tags: [v2]
      summary: Get the server's name, version and extensions
      responses:
        "200": {description: The metadata., content: {application/json: {schema: {$ref: "#/components/schemas/ServerMetadata"}}}}
  /v2/health/live:
    get:
      operationId: serverLive
      tags: [v2]
      summary: Ask whether the gateway runs
      responses:
        "200": {description: It does., content: {application/json: {schema: {type: object, required: [live], properties: {live: {type: boolean}}}}}}
  /v2/health/ready:
    get:
      operationId: serverReady
      tags: [v2]
      summary: Ask whether the gateway has the broker
      responses:
        "200": &ready
          description: Ready. Otherwise 503 says what is missing.
          content: {application/json: {schema: {type: object, required: [ready], properties: {name: {type: string}, ready: {type: boolean}}}}}
  /v2/models/{name}:
    get:
      operationId: modelMetadata
      tags: [v2]
      summary: Get a model's versions and signature
      responses:
        "200": {description: The metadata., content: {application/json: {schema: {$ref: "#/components/schemas/ModelMetadata"}}}}
  /v2/models/{name}/ready:
    get: {operationId: modelReady, tags: [v2], summary: Ask whether replicas serve a model and its steps, responses: {"200": *ready}}
  /v2/models/{name}/config:
    get:
      operationId: modelConfig
      tags: [v2]
      summary: Get a model's configuration in Triton's terms
      responses:
        "200": {description: The configuration., content: {application/json: {schema: {$ref: "#/components/schemas/ModelConfig"}}}}
  /v2/models/{name}/stats:
    get:
      operationId: modelStatistics
      tags: [v2]
      summary: Get a model's statistics, summed over the mesh
      responses:
        "200": &statistics
          description: One entry for each version.
          content: {application/json: {schema: {$ref: "#/components/schemas/Statistics"}}}
  /v2/models/stats:
    get:
      operationId: statistics
      tags: [v2]
      summary: Get every model's statistics
      description: If a model is named `stats`, the answer holds its metadata too.
      responses: {"200": *statistics}
  /v2/models/{name}/infer:
    post:
      operationId: infer
      tags: [v2]
      summary: Call a model
      parameters: [*timeout, *priority, *output, *timings, *parameters, *jsonSize, *traceparent, *tracestate]
      requestBody:
        required: true
        content:
          application/json: {schema: {$ref: "#/components/schemas/InferRequest"}}
          application/octet-stream: *bytes
      responses:
        "200":
          description: The outputs.
          headers: *jsonSizeOfAnswer
          content:
            application/json: {schema: {$ref: "#/components/schemas/InferAnswer"}}
            application/octet-stream: *bytes
  /v2/models/{name}/generate:
    post:
      operationId: generate
      tags: [v2]
      summary: Call a model with a flat object
      parameters: [*timeout, *priority, *output, *parameters, *traceparent, *tracestate]
      requestBody: &generate {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/GenerateRequest"}}}}
      responses:
        "200": {description: The outputs., content: {application/json: {schema: {$ref: "#/components/schemas/GenerateAnswer"}}}}
  /v2/models/{name}/generate_stream:
    post:
      operationId: generateStream
      tags: [v2]
      summary: Call a model with a flat object, and get each response as an event
      parameters: [*timeout, *priority, *parameters, *traceparent, *tracestate]
      requestBody: *generate
      responses:
        "200": {description: Each event's data is a GenerateAnswer or an Error., content: {text/event-stream: *text}}
  /v2/repository/index:
    post:
      operationId: repositoryIndex
      tags: [v2]
      summary: List the versions of all models
      requestBody:
        content: {application/json: {schema: {type: object, properties: {ready: {type: boolean, description: Only those that are served.}}}}}
      responses:
        "200":
          description: One entry for each version.
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/IndexEntry"}}}}
  /v2/repository/models/{name}/load:
    post:
      operationId: loadModel
      tags: [v2]
      summary: Load a model that was unloaded, and wait until it is ready
      responses: &done {"200": {description: It is done., content: {application/json: {schema: {type: object}}}}}
  /v2/repository/models/{name}/unload:
    post:
      operationId: unloadModel
      tags: [v2]
      summary: Free a model's memory, refuse its live calls, and keep its tasks waiting
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                parameters: {type: object, properties: {unload_dependents: {type: boolean, description: Also the steps that no loaded ensemble needs.}}}
      responses: *done
  /v2/systemsharedmemory/region/{region}/register:
    post:
      operationId: registerRegion
      tags: [v2]
      summary: Register a part of a shared memory object on the gateway's host
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Region"}}}}
      responses: *done
  /v2/systemsharedmemory/region/{region}/unregister:
    post: {operationId: unregisterRegion, tags: [v2], summary: Unregister a region, responses: *done}
  /v2/systemsharedmemory/unregister:
    post: {operationId: unregisterRegions, tags: [v2], summary: Unregister all of the caller's regions, responses: *done}
  /v2/systemsharedmemory/status:
    get:
      operationId: regions
      tags: [v2]
      summary: List the caller's regions
      responses: &regions
        "200": {description: One entry for each region., content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Region"}}}}}
  /v2/systemsharedmemory/region/{region}/status:
    get: {operationId: region, tags: [v2], summary: Describe a region, responses: *regions}
  /v2/cudasharedmemory/status:
    get: {operationId: cudaRegions, tags: [v2], summary: "List CUDA regions, of which there are none", responses: *regions}
  /v2/cudasharedmemory/unregister:
    post: {operationId: unregisterCUDARegions, tags: [v2], summary: "Unregister CUDA regions, of which there are none", responses: *done}

  /v1/chat/completions:
    post:
      operationId: chatCompletions
      tags: [openai]
      summary: Answer a conversation, with an engine or a chat model
      parameters: [*version, *timeout, *priority, *parameters, *traceparent, *tracestate]
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/ChatRequest"}}}}
      responses: &completion
        "200":
          description: "The answer, or with `stream` its chunks and then `data: [DONE]`. A chunk with `error` ends a stream that has failed."
          headers:
            Jetinfer-Ignored: {description: The keys of the body that a chat model does not take., schema: {type: string}}
          content:
            application/json: {schema: {$ref: "#/components/schemas/Completion"}}
            text/event-stream: {schema: {type: string}}
  /v1/completions:
    post:
      operationId: completions
      tags: [openai]
      summary: Continue a text, with an engine or a chat model
      parameters: [*version, *timeout, *parameters, *traceparent, *tracestate]
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/CompletionRequest"}}}}
      responses: *completion
  /v1/responses:
    post:
      operationId: responses
      tags: [openai]
      summary: Pass a request of the Responses API to an engine
      parameters: [*version, *timeout, *parameters, *traceparent, *tracestate]
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/EngineRequest"}}}}
      responses: &engineAnswer
        "200":
          description: The engine's answer, or with `stream` its events. The event `error` ends a stream that has failed.
          content:
            application/json: {schema: {type: object}}
            text/event-stream: {schema: {type: string}}
  /v1/messages:
    post:
      operationId: messages
      tags: [anthropic]
      summary: Pass a request of Anthropic's Messages API to an engine
      parameters: [*version, *timeout, *parameters, *traceparent, *tracestate]
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/ChatRequest"}}}}
      responses: *engineAnswer
  /v1/embeddings:
    post:
      operationId: embeddings
      tags: [openai]
      summary: Turn texts into vectors
      parameters: [*version, *timeout, *parameters, *traceparent, *tracestate]
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/EmbeddingsRequest"}}}}
      responses:
        "200": {description: One vector for each text., content: {application/json: {schema: {$ref: "#/components/schemas/Embeddings"}}}}
  /v1/audio/transcriptions:
    post:
      operationId: transcribe
      tags: [openai]
      summary: Turn a recording into text
      parameters: &call [*version, *timeout, *priority, *parameters, *traceparent, *tracestate]
      requestBody: {required: true, content: {multipart/form-data: {schema: {$ref: "#/components/schemas/TranscriptionRequest"}}}}
      responses:
        "200":
          description: The text, in the format that was asked for.
          content: {application/json: {schema: {$ref: "#/components/schemas/Transcription"}}, text/plain: *text}
  /v1/files:
    post:
      operationId: uploadFile
      tags: [openai]
      summary: Upload the input of a batch
      requestBody:
        required: true
        content:
          multipart/form-data:
            schema:
              type: object
              required: [file, purpose]
              properties:
                file: {type: string, format: binary, description: "JSON Lines, of up to 200 MiB."}
                purpose: {type: string, enum: [batch]}
                "expires_after[anchor]": &anchor {type: string, enum: [created_at]}
                "expires_after[seconds]": &life {type: integer, minimum: 3600, maximum: 2592000, default: 2592000}
      responses: &storedFile
        "200": {description: The file., content: {application/json: {schema: {$ref: "#/components/schemas/StoredFile"}}}}
    get:
      operationId: listFiles
      tags: [openai]
      summary: List the caller's files
      parameters:
        - &after {name: after, in: query, description: The last id of the page before., schema: {type: string}}
        - &newestFirst {name: order, in: query, schema: {type: string, enum: [asc, desc], default: desc}}
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 10000, default: 10000}}
        - {name: purpose, in: query, schema: {type: string}, example: batch_output}
      responses:
        "200": {description: A page., content: {application/json: {schema: {$ref: "#/components/schemas/FilePage"}}}}
  /v1/files/{id}:
    get:
      operationId: getFile
      tags: [openai]
      summary: Describe a file
      responses: *storedFile
    delete:
      operationId: deleteFile
      tags: [openai]
      summary: Delete a file, which does not disturb a batch that reads it
      responses:
        "200":
          description: It is deleted.
          content:
            application/json:
              schema: {type: object, required: [id, object, deleted], properties: {id: {type: string}, object: {type: string}, deleted: {type: boolean}}}
  /v1/files/{id}/content:
    get:
      operationId: fileContent
      tags: [openai]
      summary: Download a file
      responses:
        "200": {description: Its bytes., content: {application/octet-stream: {schema: {type: string, format: binary}}}}
  /v1/batches:
    post:
      operationId: createBatch
      tags: [openai]
      summary: Run a file of requests behind live traffic
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [input_file_id, endpoint]
              properties:
                input_file_id: {type: string}
                endpoint: {type: string, enum: [/v1/chat/completions, /v1/completions, /v1/embeddings, /v1/responses]}
                completion_window: {type: string, description: From 1s to 7d., default: 24h}
                metadata: {type: object, nullable: true, maxProperties: 16, additionalProperties: {type: string, maxLength: 512}}
                output_expires_after: {type: object, required: [seconds], properties: {anchor: *anchor, seconds: *life}}
      responses: &batch
        "200": {description: The batch., content: {application/json: {schema: {$ref: "#/components/schemas/Batch"}}}}
    get:
      operationId: listBatches
      tags: [openai]
      summary: List the caller's batches
      parameters:
        - *after
        - *newestFirst
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 100, default: 20}}
      responses:
        "200": {description: A page., content: {application/json: {schema: {$ref: "#/components/schemas/BatchPage"}}}}
  /v1/batches/{id}:
    get:
      operationId: getBatch
      tags: [openai]
      summary: Get a batch's status and counts
      responses: *batch
  /v1/batches/{id}/cancel:
    post:
      operationId: cancelBatch
      tags: [openai]
      summary: Cancel a batch, and keep the answers that it has
      responses: *batch
  /v1/models:
    get:
      operationId: listEmbeddingModels
      tags: [openai, kserve]
      summary: List the models
      responses:
        "200":
          description: "`data` has the models that chat, embed, rerank or transcribe, and `models` names all."
          content:
            application/json:
              schema:
                type: object
                required: [object, data, models]
                properties:
                  object: {type: string}
                  data: {type: array, items: {$ref: "#/components/schemas/OpenAIModel"}}
                  models: {type: array, items: {type: string}}
  /v1/models/{name}:
    get:
      operationId: embeddingModel
      tags: [openai, kserve]
      summary: Get one model, and whether it is ready
      responses:
        "200": {description: The model., content: {application/json: {schema: {$ref: "#/components/schemas/V1Model"}}}}
  "/v1/models/{name}:predict":
    post:
      operationId: predictInstances
      tags: [kserve]
      summary: Call a model with a list of instances
      parameters: *call
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [instances]
              properties: {instances: &rows {type: array, items: {$ref: "#/components/schemas/Value"}}, parameters: {type: object}}
      responses:
        "200":
          description: One prediction for each instance.
          content: {application/json: {schema: {type: object, required: [predictions], properties: {predictions: *rows}}}}
  /v1/rerank:
    post:
      operationId: rerankV1
      tags: [cohere]
      summary: Order documents by their relevance to a query
      parameters: *call
      requestBody: &rerank {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/RerankRequest"}}}}
      responses: &ranked
        "200": {description: "The documents, best first.", content: {application/json: {schema: {$ref: "#/components/schemas/Ranking"}}}}
  /v2/rerank:
    post: {operationId: rerankV2, tags: [cohere], summary: Order documents by their relevance to a query, parameters: *call, requestBody: *rerank, responses: *ranked}
  /embed:
    post:
      operationId: teiEmbed
      tags: [tei]
      summary: Turn texts into vectors, with the one model that fits
      parameters: *call
      requestBody: &teiEmbed {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/TEIEmbedRequest"}}}}
      responses: &vectors
        "200":
          description: One vector for each text.
          content: {application/json: {schema: {type: array, items: {type: array, items: {type: number, nullable: true}}}}}
  /tei/{name}/embed:
    post: {operationId: teiEmbedWith, tags: [tei], summary: Turn texts into vectors, parameters: *call, requestBody: *teiEmbed, responses: *vectors}
  /rerank:
    post:
      operationId: teiRerank
      tags: [tei]
      summary: Order texts by their relevance to a query, with the one model that fits
      parameters: *call
      requestBody: &teiRerank {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/TEIRerankRequest"}}}}
      responses: &teiRanked
        "200":
          description: The texts, best first.
          content:
            application/json:
              schema:
                type: array
                items: {type: object, required: [index, score], properties: {index: {type: integer}, score: {type: number, nullable: true}, text: {type: string}}}
  /tei/{name}/rerank:
    post: {operationId: teiRerankWith, tags: [tei], summary: Order texts by their relevance to a query, parameters: *call, requestBody: *teiRerank, responses: *teiRanked}

  /api/models:
    get:
      operationId: models
      tags: [mesh]
      summary: List the models, with their signatures and steps
      responses:
        "200": {description: The models., content: {application/json: {schema: {$ref: "#/components/schemas/Models"}}}}
  /api/queues:
    get:
      operationId: queues
      tags: [mesh]
      summary: Get each model's backlog and load
      responses:
        "200": {description: One entry for each model., content: {application/json: {schema: {$ref: "#/components/schemas/Queues"}}}}
  /api/models/{name}/shadow:
    get:
      operationId: shadow
      tags: [mesh]
      summary: Get how a model's shadow version compares with the real one
      responses:
        "200": {description: The counts since either's revision changed., content: {application/json: {schema: {$ref: "#/components/schemas/Shadow"}}}}
  /api/replicas:
    get:
      operationId: replicas
      tags: [mesh]
      summary: List the processes and what they serve
      responses:
        "200": {description: Each one's latest report., content: {application/json: {schema: {$ref: "#/components/schemas/Replicas"}}}}
  /api/me:
    get:
      operationId: me
      tags: [mesh]
      summary: Get the name, role and limits of the caller's key
      responses:
        "200":
          description: Where the gateway has no keys, everyone is an operator without a name.
          content:
            application/json:
              schema:
                type: object
                required: [role]
                properties:
                  name: {type: string}
                  role: {type: string, enum: [client, operator]}
                  priority: {type: string, enum: [high, normal, low]}
                  models: {type: array, items: {type: string}}
  /api/gpus:
    get:
      operationId: gpus
      tags: [mesh]
      summary: List the GPUs and who holds them
      responses:
        "200": {description: The devices., content: {application/json: {schema: {$ref: "#/components/schemas/GPUs"}}}}
  /api/history:
    get:
      operationId: history
      tags: [mesh]
      summary: Get each model's recent load
      parameters:
        - *model
        - {name: since, in: query, description: Only points after this time in Unix seconds., schema: {type: number}}
      responses:
        "200": {description: Series of equal length by model., content: {application/json: {schema: {$ref: "#/components/schemas/History"}}}}
  /api/dashboard:
    get:
      operationId: dashboardPoll
      tags: [mesh]
      summary: Get all that the dashboard polls, in one request
      description: Its form follows the dashboard's needs. Programs should use the routes above.
      parameters:
        - {name: since, in: query, description: As for the history., schema: {type: number}}
      responses:
        "200": {description: A client gets no state., content: {application/json: {schema: {$ref: "#/components/schemas/Dashboard"}}}}
  /metrics:
    get:
      operationId: metrics
      tags: [mesh]
      summary: Get the mesh's metrics
      responses: {"200": {description: Prometheus's text format., content: {text/plain: *text}}}
  /openapi.json:
    get:
      operationId: openAPI
      tags: [mesh]
      summary: Get this document
      description: It has each model's own routes and schemas, unless the gateway asks for keys and the caller shows none.
      parameters:
        - {name: model, in: query, description: Describes only this model., schema: {type: string}}
        - *version
      responses: {"200": {description: The document., content: {application/json: {schema: {type: object}}}}}
  /:
    get:
      operationId: dashboard
      tags: [mesh]
      summary: Get the dashboard
      responses: {"200": {description: A page., content: {text/html: *text}}}
  /assets/{file}:
    get:
      operationId: dashboardAsset
      tags: [mesh]
      summary: Get a file of the dashboard
      responses: {"200": {description: The file., content: {"*/*": *bytes}}}

components:
  securitySchemes:
    key: {type: http, scheme: bearer, description: A gateway with --keys needs one on all routes but the health probes and static files.}
  responses:
    Error:
      description: What is wrong. A 429 or a 503 sets Retry-After.
      content: {application/json: {schema: {$ref: "#/components/schemas/Error"}}}
    OpenAIError:
      description: What is wrong. A 503 sets Retry-After.
      content: {application/json: {schema: {$ref: "#/components/schemas/OpenAIError"}}}
    AnthropicError:
      description: What is wrong. A 503 sets Retry-After.
      content: {application/json: {schema: {$ref: "#/components/schemas/AnthropicError"}}}
    TEIError:
      description: What is wrong, with TEI's status. Bad input is 422, a failure of the model 424, and overload 429.
      content: {application/json: {schema: {$ref: "#/components/schemas/TEIError"}}}
  schemas:
    AnthropicError:
      type: object
      required: [type, error]
      properties:
        type: {type: string, enum: [error]}
        error: {type: object, required: [type, message], properties: {type: {type: string}, message: {type: string}}}
    EngineRequest:
      type: object
      description: An engine gets all keys, also those that are not named here.
      required: [model]
      additionalProperties: true
      properties: {model: {type: string}, stream: {type: boolean, nullable: true}}
    ChatRequest:
      allOf:
        - {$ref: "#/components/schemas/EngineRequest"}
        - type: object
          required: [messages]
          properties:
            messages:
              type: array
              minItems: 1
              items:
                type: object
                required: [role]
                additionalProperties: true
                properties: {role: {type: string}, content: {description: "A text, or a list of parts.", nullable: true}}
    CompletionRequest:
      allOf:
        - {$ref: "#/components/schemas/EngineRequest"}
        - {type: object, required: [prompt], properties: {prompt: {description: "A text. An engine may also take several, or token ids."}}}
    Completion:
      type: object
      required: [id, object, created, model, choices]
      additionalProperties: true
      properties:
        id: {type: string}
        object: {type: string, enum: [chat.completion, text_completion]}
        created: {type: integer}
        model: {type: string}
        choices:
          type: array
          items:
            type: object
            required: [index]
            properties:
              index: {type: integer}
              message: {type: object, properties: {role: {type: string}, content: {type: string, nullable: true}, tool_calls: {type: array, items: {type: object}}}}
              text: {type: string}
              finish_reason: {type: string, nullable: true}
        usage: {$ref: "#/components/schemas/Usage"}
    TEIError:
      type: object
      required: [error, error_type, code]
      properties: {error: {type: string}, error_type: {type: string, enum: [Validation, Overloaded, Backend, Unhealthy]}, code: {type: string}}
    OpenAIError:
      type: object
      required: [error]
      properties:
        message: {type: string}
        error:
          type: object
          required: [message]
          properties:
            message: {type: string}
            type: {type: string, description: "`invalid_request_error` or `server_error`, unless an engine has refused."}
            param: {type: string, nullable: true}
            code: {description: "A stable code, or an engine's own.", nullable: true}
    Value:
      description: 'An element, or nested arrays of them. NaN is null, and BYTES that are not text are {"b64": "..."}.'
      nullable: true
    File:
      type: object
      required: [b64]
      properties: {b64: {type: string, format: byte}, content_type: {type: string}}
    Upload:
      description: A file in JSON.
      anyOf:
        - type: object
          required: [b64]
          properties: {b64: {type: string, format: byte}, filename: {type: string}, content_type: {type: string}}
        - {type: string, description: "For a typed model, a data: URL."}
    Values: {type: object, description: A value for each name., additionalProperties: {$ref: "#/components/schemas/Value"}}
    PredictRequest:
      anyOf:
        - $ref: "#/components/schemas/Values"
        - {type: array, description: One record for each row., items: {$ref: "#/components/schemas/Values"}}
        - {type: array, description: Rows of the model's one text input., items: {type: string}}
      example: {x: [[1, 2, 3, 4]]}
    PredictAnswer:
      type: object
      required: [model, version, outputs]
      properties:
        model: {type: string}
        version: {type: integer}
        outputs: {$ref: "#/components/schemas/Values"}
        members: {type: object, description: The sources that answered each combine., additionalProperties: {type: array, items: {type: string}}}
        timings: {type: array, items: {$ref: "#/components/schemas/Timing"}}
    Tensor:
      type: object
      required: [name, datatype, shape]
      properties:
        name: {type: string}
        datatype: {type: string, enum: [BOOL, UINT8, UINT16, UINT32, UINT64, INT8, INT16, INT32, INT64, FP16, BF16, FP32, FP64, BYTES]}
        shape: {type: array, maxItems: 32, items: {type: integer, format: int64, minimum: 0}}
        data: {type: array, items: {$ref: "#/components/schemas/Value"}}
        parameters: {type: object, properties: {binary_data_size: {type: integer, description: "Its bytes after the JSON, in place of `data`."}}}
    InferRequest:
      type: object
      required: [inputs]
      properties:
        id: {type: string, maxLength: 1024}
        inputs: {type: array, items: {$ref: "#/components/schemas/Tensor"}}
        outputs:
          type: array
          items:
            type: object
            required: [name]
            properties:
              name: {type: string}
              parameters:
                type: object
                properties:
                  binary_data: {type: boolean}
                  classification: {type: integer, minimum: 0, description: "Gives this many of the best classes, as value:index:label."}
        parameters:
          type: object
          additionalProperties: true
          properties:
            timeout: {type: integer, format: int64, minimum: 0, description: In microseconds.}
            priority: {oneOf: [{type: integer, minimum: 0}, {type: string, enum: [high, normal, low]}], description: "1 is the most urgent, and 0 the default."}
            binary_data_output: {type: boolean}
            sequence_id: {oneOf: [{type: integer}, {type: string}]}
            sequence_start: {type: boolean}
            sequence_end: {type: boolean}
      example: {inputs: [{name: x, datatype: FP32, shape: [1, 2], data: [0.5, 1.5]}]}
    InferAnswer:
      type: object
      required: [model_name, model_version, outputs]
      properties:
        model_name: {type: string}
        model_version: {type: string}
        id: {type: string}
        outputs: {type: array, items: {$ref: "#/components/schemas/Tensor"}}
        parameters: {type: object, description: "`members` and `timings` as JSON text.", additionalProperties: {type: string}}
    GenerateRequest:
      type: object
      description: A key is a tensor if it names an input, and otherwise a parameter.
      properties: {id: {type: string}, parameters: {$ref: "#/components/schemas/Values"}}
      additionalProperties: {$ref: "#/components/schemas/Value"}
    GenerateAnswer:
      type: object
      properties: {model_name: {type: string}, model_version: {type: string}, id: {type: string}}
      additionalProperties: {$ref: "#/components/schemas/Value"}
    ServerMetadata:
      type: object
      required: [name, version, extensions]
      properties: {name: {type: string}, version: {type: string}, extensions: {type: array, items: {type: string}}}
    ModelConfig:
      type: object
      description: Triton's ModelConfig message, with its fields' own names.
      required: [name, max_batch_size, input, output]
      additionalProperties: true
      properties:
        name: {type: string}
        platform: {type: string}
        max_batch_size: {type: integer}
        input: &configTensors
          type: array
          items:
            type: object
            properties: {name: {type: string}, data_type: {type: string, example: TYPE_FP32}, dims: {type: array, items: {type: integer}}}
        output: *configTensors
    Statistics:
      type: object
      required: [model_stats]
      properties:
        model_stats:
          type: array
          items:
            type: object
            required: [name, version, inference_count, execution_count, inference_stats]
            properties:
              name: {type: string}
              version: {type: string}
              inference_count: {type: integer, format: int64}
              execution_count: {type: integer, format: int64}
              inference_stats:
                type: object
                additionalProperties: {type: object, properties: {count: {type: integer, format: int64}, ns: {type: integer, format: int64}}}
    Region:
      type: object
      required: [key, byte_size]
      properties:
        name: {type: string, readOnly: true}
        key: {type: string, description: The name that shm_open was given.}
        offset: {type: integer, format: int64, minimum: 0}
        byte_size: {type: integer, format: int64, minimum: 1}
    IndexEntry:
      type: object
      required: [name, version, state]
      properties: {name: {type: string}, version: {type: string}, state: {type: string}, reason: {type: string}}
    EmbeddingsRequest:
      type: object
      required: [model, input]
      properties:
        model: {type: string}
        input: {oneOf: [{type: string}, {type: array, minItems: 1, items: {type: string}}]}
        encoding_format: {type: string, enum: [float, base64], default: float}
        dimensions: {type: integer, minimum: 1, description: "Must be the length of the model's vectors, unless the model takes this option."}
        truncate: &truncate {type: boolean, description: "With false, a text that is too long is an error."}
        prompt_name: {type: string}
    TEIEmbedRequest:
      type: object
      required: [inputs]
      properties:
        inputs: {oneOf: [{type: string}, {type: array, minItems: 1, items: {type: string}}]}
        model: {type: string}
        normalize: {type: boolean, default: true}
        truncate: *truncate
        truncation_direction: &direction {type: string, enum: [left, right, Left, Right]}
        prompt_name: {type: string}
        dimensions: {type: integer, minimum: 1}
    TEIRerankRequest:
      type: object
      required: [query, texts]
      properties:
        query: {type: string}
        texts: {type: array, minItems: 1, items: {type: string}}
        model: {type: string}
        return_text: {type: boolean}
        raw_scores: {type: boolean}
        truncate: *truncate
        truncation_direction: *direction
    RerankRequest:
      type: object
      required: [model, query, documents]
      properties:
        model: {type: string}
        query: {type: string}
        documents: {type: array, minItems: 1, items: {oneOf: [{type: string}, &document {type: object, required: [text], properties: {text: {type: string}}}]}}
        top_n: {type: integer, minimum: 0}
        return_documents: {type: boolean}
        max_tokens_per_doc: {type: integer, minimum: 0}
        raw_scores: {type: boolean}
        truncate: *truncate
    Ranking:
      type: object
      required: [results, model, usage]
      properties:
        results:
          type: array
          items:
            type: object
            required: [index, relevance_score]
            properties: {index: {type: integer}, relevance_score: {type: number, nullable: true}, document: *document}
        model: {type: string}
        meta: {type: object}
        usage: {$ref: "#/components/schemas/Usage"}
    TranscriptionRequest:
      type: object
      required: [model, file]
      properties:
        model: {type: string}
        file: {type: string, format: binary}
        response_format: {type: string, enum: [json, text, verbose_json, srt, vtt], default: json}
        language: {type: string}
        prompt: {type: string}
        temperature: {type: number, minimum: 0, maximum: 1}
        "timestamp_granularities[]": {type: array, items: {type: string, enum: [segment, word]}}
    Transcription:
      type: object
      required: [text]
      properties:
        text: {type: string}
        task: {type: string}
        language: {type: string}
        duration: {type: number}
        segments: {type: array, items: {type: object, required: [id, start, end, text]}}
        words: {type: array, items: {type: object, required: [start, end, word]}}
        usage: {type: object, properties: {type: {type: string}, seconds: {type: number}}}
    Usage:
      type: object
      description: 0 for a model that does not count tokens.
      properties: {prompt_tokens: {type: integer}, completion_tokens: {type: integer}, total_tokens: {type: integer}}
    Embeddings:
      type: object
      required: [object, model, data, usage]
      properties:
        object: {type: string}
        model: {type: string}
        data:
          type: array
          items:
            type: object
            required: [object, index, embedding]
            properties:
              object: {type: string}
              index: {type: integer}
              embedding: {oneOf: [{type: array, items: {type: number, nullable: true}}, {type: string, description: Little-endian float32 in base64.}]}
        usage: {$ref: "#/components/schemas/Usage"}
