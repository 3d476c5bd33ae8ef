// Usage: server PROVIDER_URL KEY PORT
//
// An agent on the official Go SDK that checks a key, keeps its latest tasks in
// memory and asks a provider for each answer.
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"iter"
	"log"
	"log/slog"
	"net/http"
	"os"
	"sync"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2asrv"
	"github.com/a2aproject/a2a-go/v2/a2asrv/taskstore"
)

// Without a limit, a run with large prompts would take gigabytes.
const keptTasks = 10_000

// store is a plain map. The SDK's own store deep-copies a task at each access.
type store struct {
	sync.Mutex
	tasks  map[a2a.TaskID]*taskstore.StoredTask
	ids    [keptTasks]a2a.TaskID
	oldest int
}

func (s *store) Create(_ context.Context, task *a2a.Task) (taskstore.TaskVersion, error) {
	s.Lock()
	defer s.Unlock()

	delete(s.tasks, s.ids[s.oldest])
	s.ids[s.oldest] = task.ID
	s.oldest = (s.oldest + 1) % keptTasks
	s.tasks[task.ID] = &taskstore.StoredTask{Task: task, Version: 1}
	return 1, nil
}

func (s *store) Update(_ context.Context, update *taskstore.UpdateRequest) (taskstore.TaskVersion, error) {
	s.Lock()
	defer s.Unlock()

	version := update.PrevVersion + 1
	s.tasks[update.Task.ID] = &taskstore.StoredTask{Task: update.Task, Version: version}
	return version, nil
}

func (s *store) Get(_ context.Context, id a2a.TaskID) (*taskstore.StoredTask, error) {
	s.Lock()
	defer s.Unlock()

	if stored, found := s.tasks[id]; found {
		return stored, nil
	}
	return nil, a2a.ErrTaskNotFound
}

func (s *store) List(context.Context, *a2a.ListTasksRequest) (*a2a.ListTasksResponse, error) {
	return nil, a2a.ErrUnsupportedOperation
}

type chatMessage struct {
	Role    string `json:"role"`
	Content string `json:"content"`
}

type chat struct {
	Model    string        `json:"model"`
	Messages []chatMessage `json:"messages"`
}

type completion struct {
	Choices [1]struct{ Message chatMessage }
}

// By default only two connections to a host are kept.
var client = http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 64, DisableCompression: true}}

func ask(provider, content string) (string, error) {
	body, err := json.Marshal(chat{"auto", []chatMessage{{"user", content}}})
	if err != nil {
		return "", err
	}

	reply, err := client.Post(provider, "application/json", bytes.NewReader(body))
	if err != nil {
		return "", err
	}
	defer reply.Body.Close()

	if body, err = io.ReadAll(reply.Body); err != nil {
		return "", err
	}

	var answer completion
	err = json.Unmarshal(body, &answer)
	return answer.Choices[0].Message.Content, err
}

func executor(provider string) a2asrv.AgentExecutorFunc {
	return func(_ context.Context, request *a2asrv.ExecutorContext) iter.Seq2[a2a.Event, error] {
		return func(yield func(a2a.Event, error) bool) {
			if !yield(a2a.NewSubmittedTask(request, request.Message), nil) {
				return
			}

			answer, err := ask(provider, request.Message.Parts[0].Text())
			if err != nil {
				yield(nil, err)
				return
			}

			// One final event costs less than an artifact and a status.
			task := a2a.NewSubmittedTask(request, request.Message)
			task.Status.State = a2a.TaskStateCompleted
			task.Artifacts = []*a2a.Artifact{{ID: "answer", Parts: []*a2a.Part{a2a.NewTextPart(answer)}}}
			yield(task, nil)
		}
	}
}

func main() {
	if len(os.Args) != 4 {
		log.Fatal("usage: server PROVIDER_URL KEY PORT")
	}
	provider, bearer, port := os.Args[1], "Bearer "+os.Args[2], os.Args[3]

	agent := a2asrv.NewJSONRPCHandler(a2asrv.NewHandler(
		executor(provider),
		a2asrv.WithTaskStore(&store{tasks: map[a2a.TaskID]*taskstore.StoredTask{}}),
		a2asrv.WithLogger(slog.New(slog.DiscardHandler)),
	))

	http.HandleFunc("/a2a", func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != bearer {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		agent.ServeHTTP(w, r)
	})
	log.Fatal(http.ListenAndServe("127.0.0.1:"+port, nil))
}
