-- Lets a run judge the fixes, shows the result, and applies or undoes it.
local checklist = require("hotfuse.checklist")
local server = require("hotfuse.server")
local given = server.given

local M = {}

local BAR_WIDTH = 30
local REQUEST_CANCELLED = -32800
local DIFF_GROUPS = { ["+"] = "Added", ["-"] = "Removed", ["@"] = "Comment" }

--- The buffer that shows the tuning, and its rows. A row has a text, and may have a highlight group
--- and a location.
local buffer
local rows = {}
--- The server that has the last result.
local client
local is_under_way = false
--- Whether the rows show a result. After a failure, the server still has the one before.
local has_result = false

local function add(text, group, location)
  table.insert(rows, { text = checklist.printable(text), group = group, location = location })
end

local function is_shown()
  return buffer ~= nil and vim.api.nvim_buf_is_loaded(buffer)
end

local function redraw()
  if is_shown() then
    checklist.draw(buffer, rows)
  end
end

local function add_chart(chart)
  add("")
  add(chart.title, "Title")
  for _, bar in ipairs(chart.bars) do
    local length = math.max(1, math.floor(bar.share * BAR_WIDTH + 0.5))
    add(("  %-6s  %9s  %s"):format(bar.side, bar.value, ("█"):rep(length)))
  end
end

local function add_candidates(result, title, is_kept)
  local has_title = false
  for index, candidate in ipairs(result.candidates) do
    if candidate.kept == is_kept then
      if not has_title then
        add("")
        add(title, "Title")
        has_title = true
      end
      local place = result.places[index]
      local location = given(place.location)
      add(("  %s  %s  %s"):format(place.label, candidate.rule, candidate.title), nil, location)
      if is_kept then
        for _, condition in ipairs(candidate.open_conditions) do
          add(("      For other uses of this code, check that %s."):format(condition), "WarningMsg", location)
        end
      else
        add("      " .. candidate.reason, "Comment", location)
      end
    end
  end
end

local function show_result(result)
  rows = {}
  has_result = true
  add(result.conclusion, "Title")
  local files = table.concat(result.files, ", ")
  if result.applied then
    add(("Applied, and saved in %s."):format(files))
    add("u undo   <CR> go there   q close", "Comment")
  elseif #result.files > 0 then
    add(("Nothing is written yet. Applying writes %s."):format(files))
    add("a apply   <CR> go there   q close", "Comment")
  end
  for _, warning in ipairs(result.warnings) do
    add(warning, "WarningMsg")
  end
  for _, chart in ipairs(result.charts) do
    add_chart(chart)
  end
  add("")
  for _, note in ipairs(result.notes) do
    add(note, "Comment")
  end
  add_candidates(result, "Kept", true)
  add_candidates(result, "Not kept", false)
  add("")
  for _, line in ipairs(vim.split(result.diff, "\r?\n", { trimempty = true })) do
    add(line, DIFF_GROUPS[line:sub(1, 1)])
  end
  redraw()
end

local function tell_no_result()
  server.tell("there is no result; see :help hotfuse-autotune", vim.log.levels.ERROR)
end

--- Has the server write the files, and then reads the changed ones into their buffers.
local function write(command)
  if not client then
    tell_no_result()
    return
  end
  server.send(client, command, {}, function(result)
    server.read_changed_files()
    if result.applied then
      require("hotfuse").undo = M.undo
    end
    show_result(result)
    local verb = result.applied and "applied the fixes to " or "took the fixes back from "
    server.tell(#result.files > 0 and verb .. table.concat(result.files, ", ") or "no fix was kept")
  end)
end

function M.apply()
  if has_result then
    write("applyTuning")
  else
    tell_no_result()
  end
end

function M.undo()
  write("undoTuning")
end

local function go_to()
  local row = rows[vim.fn.line(".")]
  if row and row.location then
    vim.cmd.wincmd("p")
    vim.lsp.util.show_document(row.location, client.offset_encoding, { focus = true })
  end
end

--- Opens the buffer with the progress or the last result.
function M.show()
  if #rows == 0 then
    tell_no_result()
  elseif not is_shown() then
    buffer = checklist.scratch({})
    for key, action in pairs({ a = M.apply, u = M.undo, ["<CR>"] = go_to }) do
      vim.keymap.set("n", key, action, { buffer = buffer, nowait = true })
    end
  end
  redraw()
end

function M.show_progress(progress)
  if not is_under_way then
    return
  end
  has_result = false
  local is_first = #progress.lines == 0 and progress.percent == 0
  rows = {}
  add(("Tuning %s: %d%% of the budget is spent"):format(progress.command, progress.percent), "Title")
  add(":Hotfuse cancel stops it, and keeps what is proved   q close", "Comment")
  add("")
  add(progress.announcement:gsub("^%l", string.upper) .. ".")
  add("")
  for _, line in ipairs(progress.lines) do
    add(line)
  end
  if is_first then
    M.show()
  end
  redraw()
end

--- Opens no window, because the user may be typing in another one by now.
local function announce_end()
  server.tell(is_shown() and rows[1].text or "the tuning has ended; see :Hotfuse result")
end

local function show_failure(error)
  rows = {}
  has_result = false
  if error.code == REQUEST_CANCELLED then
    add("The tuning was cancelled.", "Title")
  else
    add("The tuning failed.", "Title")
    for line in vim.gsplit(error.message, "\n") do
      add(line)
    end
  end
  redraw()
  announce_end()
end

function M.run(command)
  if is_under_way and client and not client:is_stopped() then
    M.show()
    return
  end
  -- The script runs from disk, so unsaved edits must be saved first.
  vim.cmd("silent! wall")
  client = server.client(0)
  is_under_way = true
  local argument = vim.tbl_extend("force", require("hotfuse").options.autotune, { command = command })
  server.run("runTuning", argument, function(result)
    is_under_way = false
    show_result(result)
    announce_end()
  end, function(error)
    is_under_way = false
    if not require("hotfuse.loop").ask_for_command(error, "tune", M.run) then
      show_failure(error)
    end
    return true
  end)
end

return M
