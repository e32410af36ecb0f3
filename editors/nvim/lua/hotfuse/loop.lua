-- Recording a run, verifying fixes, and comparing two runs.
local server = require("hotfuse.server")

local M = {}

local function compare(pair)
  server.run("compare", pair, function(comparison)
    local lines = vim.list_extend(comparison.summary, { "", ("%12s %12s  %s"):format("before, µs", "after, µs", "operator") })
    for _, operator in ipairs(comparison.operators) do
      table.insert(lines, ("%11.0f %11.0f  %s"):format(operator.before_us, operator.after_us, operator.op:gsub("%c", " ")))
    end
    require("hotfuse.checklist").scratch(vim.list_extend(lines, { "", comparison.htmlPath }))
  end)
end

function M.compare()
  compare({})
end

function M.record(command)
  -- The script runs from disk.
  vim.cmd("silent! wall")
  server.run("record", { command = command }, function(recorded)
    return server.given(recorded.previous) and compare({ before = recorded.previous, after = recorded.path })
  end, function(error)
    local needs_command = type(error.data) == "table" and error.data.needsCommand
    if needs_command then
      vim.ui.input({ prompt = "Command to record: ", default = "python train.py" }, function(typed)
        return typed and typed ~= "" and M.record(typed)
      end)
    end
    return needs_command
  end)
end

function M.verify()
  server.run("verify", {})
end

return M
