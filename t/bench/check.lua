-- wrk's script: sends the given requests in turn, and checks every reply.
--
-- Arguments, after "--":
--   1  a file of whole HTTP requests, each followed by a NUL byte
--   2  text that every reply must hold; several pieces are separated by tabs
--   3  the number of replies after which to stop, or 0
--   4  the mean pause before each request in milliseconds, or 0
--   5  a file for the first UUID of each reply, or ""
--
-- The last line printed is "replies N" or "replies N p99 MICROSECONDS".

-- luacheck: globals init request response delay done

local requests, wanted = {}, {}
local sent, replies, limit, ids = 0, 0, 0, nil

function init(args)
    for text in io.open(args[1], "rb"):read("*a"):gmatch("[^%z]+") do
        requests[#requests + 1] = text
    end

    for text in args[2]:gmatch("[^\t]+") do
        wanted[#wanted + 1] = text
    end

    limit = tonumber(args[3])
    ids = args[5] ~= "" and io.open(args[5], "a")

    local pause = tonumber(args[4])

    if pause == 0 then
        delay = nil
    else
        delay = function() return math.random(0, 2 * pause) end
    end
end

function request()
    sent = sent + 1
    return requests[sent % #requests + 1]
end

function response(status, _, body)
    for _, text in ipairs(wanted) do
        if status ~= 200 or not body:find(text, 1, true) then
            print(("a reply lacks %s: %d %s"):format(text, status, body:sub(1, 500)))
            os.exit(1)
        end
    end

    if ids then
        ids:write(body:match("%x%x%x%x%x%x%x%x%-[%x-]+"), "\n")
    end

    replies = replies + 1

    if replies == limit then
        print("replies " .. replies)
        os.exit(0)
    end
end

function done(summary, latency)
    for kind, count in pairs(summary.errors) do
        if count > 0 then
            print(("%d errors of the kind %s"):format(count, kind))
            os.exit(1)
        end
    end

    print(("replies %d p99 %d"):format(summary.requests, latency:percentile(99)))
end
