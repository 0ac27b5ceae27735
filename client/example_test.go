package client_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/jetinfer/jetinfer/client"
)

// The examples call the models that `jetinfer up client/testdata/models` serves,
// with GATEWAY_URL=http://127.0.0.1:8000. The model "pets" names the best of three scores.
func Example() {
	c := &client.Client{URL: os.Getenv("GATEWAY_URL")}

	result, err := c.Predict(context.Background(), "pets", map[string]any{
		"scores": [][]float32{{0.1, 0.7, 0.2}, {0.9, 0.1, 0}},
	}, nil)
	if err != nil {
		panic(err)
	}
	var labels []string
	if err := result.Output("label", &labels); err != nil {
		panic(err)
	}
	fmt.Println(labels)
	// Output: [dog cat]
}

func ExampleClient_Predict_file() {
	c := &client.Client{URL: os.Getenv("GATEWAY_URL")}
	image, err := os.ReadFile("testdata/7.png")
	if err != nil {
		panic(err)
	}

	result, err := c.Predict(context.Background(), "pixels", image, &client.PredictOptions{Version: 1, Timeout: time.Minute})
	if err != nil {
		panic(err)
	}
	var pixels [][][][]uint8
	if err := result.Output("pixels", &pixels); err != nil {
		panic(err)
	}
	fmt.Println(result.Names(), len(pixels[0][0]), "by", len(pixels[0][0][0]))
	// Output: [pixels] 2 by 2
}

func ExampleClient_Submit() {
	c, ctx := &client.Client{URL: os.Getenv("GATEWAY_URL")}, context.Background()
	type animal struct {
		Scores []float32 `json:"scores"`
	}

	// With a key, submitting again after a lost connection gives the same task.
	task, err := c.Submit(ctx, "pets", animal{Scores: []float32{0, 0.25, 0.75}}, &client.SubmitOptions{Key: "order-17"})
	if err != nil {
		panic(err)
	}

	// The id is all that a later process needs.
	if task, err = c.Wait(ctx, task.ID); err != nil {
		panic(err)
	}
	result, err := c.Result(ctx, task.ID)
	if err != nil {
		panic(err)
	}
	var scores []float32
	if err := result.Output("score", &scores); err != nil {
		panic(err)
	}
	fmt.Println(task.State, scores)
	// Output: succeeded [0.75]
}

func ExampleClient_RawResult() {
	c, ctx := &client.Client{URL: os.Getenv("GATEWAY_URL")}, context.Background()
	task, err := c.Submit(ctx, "pets", map[string]any{"scores": []float32{1, 0, 0}}, nil)
	if err != nil {
		panic(err)
	}
	if _, err := c.Wait(ctx, task.ID); err != nil {
		panic(err)
	}

	content, contentType, err := c.RawResult(ctx, task.ID, "label")
	if err != nil {
		panic(err)
	}
	fmt.Printf("%s (%s)\n", content, contentType)
	// Output: cat (text/plain; charset=utf-8)
}

func ExampleClient_List() {
	c, ctx := &client.Client{URL: os.Getenv("GATEWAY_URL")}, context.Background()
	for _, delay := range []time.Duration{time.Hour, 2 * time.Hour} {
		if _, err := c.Submit(ctx, "pets", map[string]any{"scores": []float32{1, 0, 0}}, &client.SubmitOptions{Delay: delay}); err != nil {
			panic(err)
		}
	}

	for task, err := range c.List(ctx, &client.ListOptions{Model: "pets", State: client.Queued}) {
		if err != nil {
			panic(err)
		}
		cancelled, err := c.Cancel(ctx, task.ID)
		if err != nil {
			panic(err)
		}
		fmt.Println("due after", task.DueAt.Sub(task.SubmittedAt), "and now", cancelled.State)
	}
	// Output:
	// due after 1h0m0s and now cancelled
	// due after 2h0m0s and now cancelled
}

func ExampleError() {
	c := &client.Client{URL: os.Getenv("GATEWAY_URL")}

	_, err := c.Predict(context.Background(), "pet", map[string]any{"scores": []float32{1, 0, 0}}, nil)
	if failure, ok := errors.AsType[*client.Error](err); ok {
		fmt.Println(failure.StatusCode, failure.Code)
		fmt.Println(failure.Message)
	}
	// Output:
	// 404 not_found
	// there is no model "pet"; did you mean "pets"?
}
