/* A server of all four APIs that keeps a fixed schedule and costs almost no CPU, so that any error seen is the client's.
 *
 *   schedule_server PORT TTFT_MS TPOT_MS LOG
 *
 * Linux only, loopback only, and it exits after 30 minutes. LOG gets a line for each reply: the nanoseconds at
 * which the request was read and the first and last tokens were written, then the number of tokens.
 */
#define _GNU_SOURCE
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/queue.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#define EVENT(rest) "{\"id\":\"chatcmpl-schedule-0000001\",\"object\":\"chat.completion.chunk\",\"created\":1,\"model\":\"schedule\"," rest "}"
#define DELTA(delta, finish) EVENT("\"choices\":[{\"index\":0,\"delta\":" delta ",\"logprobs\":null,\"finish_reason\":" finish "}]")

struct client {
  int socket, words, wanted, given;
  enum { CHAT, COMPLETIONS, MESSAGES, RESPONSES } api;
  size_t held;
  long long asked, began, due;
  struct line *line;
  TAILQ_ENTRY(client) place;
  char request[1 << 16];
};
/* Everybody in a line waits equally long, so joining at the back keeps it in order of time. */
TAILQ_HEAD(line, client);
static struct line prefill = TAILQ_HEAD_INITIALIZER(prefill), decode = TAILQ_HEAD_INITIALIZER(decode);
static long long ttft, tpot;
static FILE *journal;

static long long clock_ns(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static void move(struct client *client, struct line *line, long long due) {
  if (client->line) TAILQ_REMOVE(client->line, client, place);
  client->line = line;
  client->due = due;
  if (line) TAILQ_INSERT_TAIL(line, client, place);
}

static char *frame(char *end, const char *json) { return end + sprintf(end, "%zx\r\ndata: %s\n\n\r\n", strlen(json) + 8, json); }

static char *named(char *end, const char *type, const char *rest) {
  char event[512];
  int size = sprintf(event, "event: %s\ndata: {\"type\":\"%s\"%s}\n\n", type, type, rest);
  return end + sprintf(end, "%x\r\n%s\r\n", size, event);
}

static char *token(char *end, struct client *client) {
  char rest[256];
  if (client->api == CHAT) return frame(end, DELTA("{\"content\":\" the\"}", "null"));
  if (client->api == COMPLETIONS) return frame(end, EVENT("\"choices\":[{\"index\":0,\"text\":\" the\",\"finish_reason\":null}]"));
  if (client->api == MESSAGES) return named(end, "content_block_delta", ",\"index\":0,\"delta\":{\"type\":\"text_delta\",\"text\":\" the\"}");
  sprintf(rest, ",\"sequence_number\":%d,\"item_id\":\"msg_schedule\",\"output_index\":0,\"content_index\":0,\"delta\":\" the\",\"logprobs\":[]", client->given);
  return named(end, "response.output_text.delta", rest);
}

static char *ending(char *end, struct client *client) {
  char usage[96], rest[320];
  sprintf(usage, "\"usage\":{\"input_tokens\":%d,\"output_tokens\":%d}", client->words, client->given);
  if (client->api == MESSAGES) {
    sprintf(rest, ",\"delta\":{\"stop_reason\":\"max_tokens\"},%s", usage);
    return named(named(end, "message_delta", rest), "message_stop", "");
  }
  if (client->api == RESPONSES) {
    sprintf(rest, ",\"response\":{\"status\":\"incomplete\",%s}", usage);
    return named(end, "response.incomplete", rest);
  }
  end = frame(end, client->api == CHAT ? DELTA("{}", "\"length\"") : EVENT("\"choices\":[{\"index\":0,\"text\":\"\",\"finish_reason\":\"length\"}]"));
  sprintf(rest, EVENT("\"choices\":[],\"usage\":{\"prompt_tokens\":%d,\"completion_tokens\":%d,\"total_tokens\":%d}"),
          client->words, client->given, client->words + client->given);
  return frame(frame(end, rest), "[DONE]");
}

static void give_token(struct client *client) {
  char bytes[2048];
  client->given++;
  char *end = token(bytes, client);
  if (client->given < client->wanted) {
    move(client, &decode, client->due + tpot);
  } else {
    end = stpcpy(ending(end, client), "0\r\n\r\n");
    move(client, NULL, 0);
  }
  long long now = clock_ns();
  send(client->socket, bytes, end - bytes, MSG_NOSIGNAL);
  if (client->given == 1) client->began = now;
  if (!client->line) fprintf(journal, "%lld %lld %lld %d\n", client->asked, client->began, now, client->given);
}

static void answer(struct client *client, char *body) {
  char bytes[512], *end, *limit = strstr(body, "_tokens\":"), *text = strstr(body, "\"content\"");
  *strchr(client->request, '\r') = '\0';
  client->api = strstr(client->request, "/chat/") ? CHAT : strstr(client->request, "/messages") ? MESSAGES : strstr(client->request, "/responses") ? RESPONSES : COMPLETIONS;
  if (strstr(client->request, "/completions") && !text) text = strstr(body, "\"prompt\"");
  if (strstr(client->request, "tokenize")) text = NULL;
  if (!limit || !text) {
    const char *models = "{\"object\":\"list\",\"data\":[{\"id\":\"schedule\"}]}";
    end = bytes + sprintf(bytes, "HTTP/1.1 %s\r\nContent-Type: application/json\r\nContent-Length: %zu\r\n\r\n%s",
                          strstr(client->request, "POST") ? "404 Not Found" : "200 OK", strlen(models), models);
  } else {
    client->asked = clock_ns();
    client->wanted = atoi(limit + strlen("_tokens\":"));
    client->given = 0;
    for (client->words = 1; *text && *text != '}'; text++) client->words += *text == ' ';
    end = stpcpy(bytes, "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n");
    if (client->api == CHAT) end = frame(end, DELTA("{\"role\":\"assistant\",\"content\":\"\"}", "null"));
    move(client, &prefill, client->asked + ttft);
  }
  send(client->socket, bytes, end - bytes, MSG_NOSIGNAL);
}

static void listen_to(struct client *client) {
  ssize_t count = read(client->socket, client->request + client->held, sizeof client->request - 1 - client->held);
  if (count <= 0) {
    move(client, NULL, 0);
    close(client->socket);
    free(client);
    return;
  }
  client->request[client->held += count] = '\0';
  char *body = strstr(client->request, "\r\n\r\n"), *size = strcasestr(client->request, "\ncontent-length:");
  if (body && strlen(body + 4) >= (size ? strtoul(strchr(size, ':') + 1, NULL, 10) : 0)) {
    client->held = 0;
    answer(client, body + 4);
  }
}

static struct client *next_due(void) {
  struct client *a = TAILQ_FIRST(&prefill), *b = TAILQ_FIRST(&decode);
  return !b || (a && a->due < b->due) ? a : b;
}

int main(int count, char **words) {
  if (count != 5 || !(journal = fopen(words[4], "w"))) return 2;
  setlinebuf(journal);
  ttft = atof(words[2]) * 1e6;
  tpot = atof(words[3]) * 1e6;
  alarm(30 * 60);
  int door = socket(AF_INET, SOCK_STREAM, 0), watcher = epoll_create1(0), on = 1;
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(atoi(words[1])), .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
  setsockopt(door, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on); /* accepted sockets inherit this */
  if (bind(door, (struct sockaddr *)&address, sizeof address) || listen(door, SOMAXCONN)) return 1;
  struct epoll_event events[256] = {{.events = EPOLLIN}};
  epoll_ctl(watcher, EPOLL_CTL_ADD, door, events);
  while (1) {
    struct client *client = next_due();
    long long left = client ? client->due - clock_ns() : 0;
    struct timespec pause = {left > 0 ? left / 1000000000 : 0, left > 0 ? left % 1000000000 : 0};
    for (int n = epoll_pwait2(watcher, events, 256, client ? &pause : NULL, NULL); n-- > 0;) {
      if (events[n].data.ptr) {
        listen_to(events[n].data.ptr);
      } else {
        client = calloc(1, sizeof *client);
        client->socket = accept(door, NULL, NULL);
        epoll_ctl(watcher, EPOLL_CTL_ADD, client->socket, &(struct epoll_event){.events = EPOLLIN, .data.ptr = client});
      }
    }
    for (int turn = 0; turn < 32 && (client = next_due()) && client->due <= clock_ns(); turn++) give_token(client);
  }
}
